"""The SQL emitter, and the parts from which any exported query is built."""
