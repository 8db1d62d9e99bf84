"""Kernels as their users first write them, each beside a Triton twin. Run `python -m benchmarks.kernels --help`."""
