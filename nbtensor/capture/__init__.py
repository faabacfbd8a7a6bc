"""Python and NumPy in, tensor graphs out."""
