"""The `init` command examines a sample of the data and prints a starter pipeline."""
