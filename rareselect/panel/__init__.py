"""The rows of a table as entities over time: periods, labels, and blocks of whole entities."""
