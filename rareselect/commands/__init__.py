"""What the commands other than `run` do, and what they all print."""
