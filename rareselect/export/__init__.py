"""SQL from a saved model."""
