"""The split, the oversampling and its weights."""
