"""Where a plain kernel goes while torch traces it: into the graph as a `custom_op`, or else between two graphs."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from tilewright.integrations.torch.identity import really_call
from tilewright.integrations.torch.kernels import CustomOp
from tilewright.integrations.torch.launches import LaunchOperator, can_run_eagerly, outside_the_graph
from tilewright.runtime.built import Built
from tilewright.runtime.launch.grids import Grid


def _give_op(kernel: Any) -> bool:
    """Whether it has one now. Dynamo really runs this, and then guards what it reads of the op.

    The op names the kernel as it was defined, with the options as changes, since that is what another process can find.
    Only the compiler can tell what a kernel writes, so one that a bundle serves without it gets no op.
    """
    kernel._history.is_in_a_graph = True
    if kernel._op is None and (isinstance(kernel, Built) or importlib.util.find_spec("mlir")):
        origin = kernel._origin or kernel
        own, first = kernel._options._asdict(), origin._options._asdict()
        changes = {name: value for name, value in own.items() if value != first[name] or (name == "stream" and value)}
        if "target" in changes:
            changes["target"] = changes["target"] and changes["target"].name
        if "warps" in changes:
            changes["warps"] = changes["warps"] or None
        kernel._op = CustomOp(LaunchOperator(origin, may_break_graph=True), changes)
    return kernel._op is not None


def launch(kernel: Any, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
    if really_call(_give_op, kernel):
        kernel._op._operator.call(kernel._op._options, grid, args, kwargs)
    elif can_run_eagerly(args, kwargs):
        outside_the_graph(lambda: kernel[grid](*args, **kwargs))
    else:
        raise RuntimeError(
            f"only the compiler can trace {kernel!r}, and MLIR is missing; trace it where that is installed"
        )


def with_options(kernel: Any, changes: Mapping[str, object]) -> Any:
    if really_call(_give_op, kernel):
        return kernel._op.options(**changes)
    return outside_the_graph(kernel._with_options, changes)
