"""A tensor graph in, kernels out."""
