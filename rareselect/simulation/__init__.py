"""Simulate a credit card panel whose bankruptcy hazard is known."""
