"""Quicker twins of some of NumPy's inner loops. Each gives the very same bits, or else calls the original."""
