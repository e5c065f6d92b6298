"""Compare new data with the baseline that a model keeps of its training rows."""
