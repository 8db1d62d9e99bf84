"""A "cuda" device whose tensors live on the CPU, so that a program written for a GPU runs in a simulation unchanged."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

from tilewright.integrations import simulated_gpu
from tilewright.integrations.simulated_cuda import cuda_module, custom_ops, placement


@contextmanager
def cuda_on_cpu(on_allocation: Callable[[int], object]) -> Iterator[None]:
    with (
        mock.patch.object(simulated_gpu, "stands_in_for_cuda", True),
        mock.patch.dict(os.environ, TORCHDYNAMO_DISABLE="1"),  # it would compile for the CPU, which checks nothing
        cuda_module.replaced(),
        custom_ops.redirected(),
        placement.tracked(on_allocation),
    ):
        yield
