"""The Gram kernel, the entry test and the stepwise search."""
