"""Feature definitions and their learned scales."""
