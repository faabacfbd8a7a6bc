"""The `opencl` devices. Nothing imports this package until one is asked for, because that starts the drivers."""
