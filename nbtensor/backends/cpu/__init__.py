"""The `cpu` device: LLVM compiles the kernels, and a pool of native threads runs them."""
