"""The kinds of feature, their values in memory and in SQL, and their learned scales."""
