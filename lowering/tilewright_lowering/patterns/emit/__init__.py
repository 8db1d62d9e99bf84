"""What patterns build LLVM and NVVM ops with."""
