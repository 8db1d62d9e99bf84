"""What the library's kernels share: the GEMM mainloop and its tiling, argument checks, allocation and torch tracing."""
