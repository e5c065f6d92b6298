"""The parts from which any exported query is built."""
