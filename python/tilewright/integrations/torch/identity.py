"""Running Python on an object itself while Dynamo traces, and tying the graph to that object."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables import UserDefinedObjectVariable

Result = TypeVar("Result")

# Torch 2.11's `assume_constant_result` takes only constants, so objects go by here. One thread traces at a time.
_handed_over: list[object] = []


def really_call(function: Callable[[Any], Result], value: object) -> Result | None:
    """`function(value)` as a constant of the graph. None if the traced code makes `value`, which is then not real."""
    if not torch.compiler.is_dynamo_compiling():
        return function(value)
    comptime(_hand_over)
    return _call_on_handed_over(function)


def _hand_over(frame: ComptimeContext) -> None:
    """By itself Dynamo guards a function's code alone, and would take two closures of one `def` to be the same."""
    variable = frame.get_local("value")._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    if isinstance(variable, UserDefinedObjectVariable) and variable.source:
        _handed_over.append(variable.value)
    elif variable.is_python_constant():
        _handed_over.append(variable.as_python_constant())
    if variable.source:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))


@torch.compiler.assume_constant_result
def _call_on_handed_over(function: Callable[[Any], Result]) -> Result | None:
    return function(_handed_over.pop()) if _handed_over else None
