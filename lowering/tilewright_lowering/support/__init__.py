"""Files, processes and the CUDA toolkit. None of it needs MLIR."""
