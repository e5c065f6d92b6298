"""The fitted model: what is saved, its formats, and the scores that it gives."""
