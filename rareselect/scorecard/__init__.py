"""Rules, the local search and the MIP."""
