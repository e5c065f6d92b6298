"""The steps that lead from a sample to a `Model`."""
