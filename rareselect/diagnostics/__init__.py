"""Check the data for faults that would make a result wrong, and say how to mend each one."""
