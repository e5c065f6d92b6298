"""A simulated credit card panel whose bankruptcy hazard is known."""
