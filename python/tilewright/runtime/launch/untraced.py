"""Keeps `torch.compile` out of a launch. It would otherwise trace the runtime, the compiler and the simulator."""

from collections.abc import Callable

import torch


@torch.compiler.disable(
    reason="a Tilewright kernel is not an op; put tilewright.integrations.torch.custom_op above its @tw.kernel"
)
def outside_the_graph(function: Callable[..., None], *args: object) -> None:
    function(*args)
