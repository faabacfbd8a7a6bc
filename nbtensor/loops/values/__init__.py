"""Python's values as native code holds them, and how each becomes an object and comes back."""
