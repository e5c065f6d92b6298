"""The fitted model: versioned JSON and scoring."""
