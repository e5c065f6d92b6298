"""The search for a banded card. Start at `fit`."""
