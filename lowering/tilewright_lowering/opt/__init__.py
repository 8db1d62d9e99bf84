"""`tilewright-opt`: runs passes on MLIR text, as `mlir-opt` does."""

from tilewright_lowering.opt.command import main

__all__ = ["main"]
