"""A kernel in, a program out."""
