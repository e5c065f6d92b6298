"""The pipeline file: its keys, defaults and messages."""
