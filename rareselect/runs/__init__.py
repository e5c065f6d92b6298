"""The run folder: manifest, lock, checkpoints and atomic publication."""
