"""Define, read and validate the pipeline file."""
