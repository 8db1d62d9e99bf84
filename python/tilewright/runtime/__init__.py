"""Checks arguments, and launches built kernels on a GPU or in the simulator. Nothing here needs MLIR.

The public names are those of `tilewright`.
"""

__all__: list[str] = []
