"""The CPU and OpenCL devices, and their caches."""
