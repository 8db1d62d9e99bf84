"""Programmatic dependent launch, for the kernels of a function that launches several in a row."""

import functools

import tilewright as tw
from tilewright.runtime.devices import Destination
from tilewright_dialect.targets import Feature


def with_early_start(kernel: tw.Kernel, where: Destination) -> tw.Kernel:
    """The kernel, free to start while the one before it is finishing if the GPU allows that."""
    return _dependent(kernel) if where.target.has(Feature.DEPENDENT_LAUNCH) else kernel


@functools.cache
def _dependent(kernel: tw.Kernel) -> tw.Kernel:
    return kernel.options(pdl=True)
