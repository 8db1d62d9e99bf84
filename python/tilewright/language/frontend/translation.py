"""Turns a kernel's function, its constants and the types of its arguments into a module of `tile` IR."""

import re
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from mlir import ir
from mlir.dialects import func

from tilewright.language.builtins.tensors import ListOfTensors, SingleElement, Tensor
from tilewright.language.frontend.interpreter import Interpreter
from tilewright.language.objects.heap import Heap
from tilewright.language.trace import Trace, error, tracing
from tilewright.language.values import Value
from tilewright.runtime.arrays import lists, nesting
from tilewright.runtime.arrays.arguments import Nest
from tilewright_dialect import ops, types
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import location_name
from tilewright_dialect.registration import tile_context
from tilewright_dialect.structure import Argument, Kernel, new_module
from tilewright_lowering.builders.combiners import remove_unused_combiners
from tilewright_lowering.builders.rewriting import remove_dead_code
from tilewright_lowering.interface import Parameter


def _type_of(parameter: Parameter) -> ir.Type:
    if not parameter.rank:
        return types.scalar_type(parameter.dtype)
    return types.global_type([None] * parameter.rank, parameter.dtype, parameter.unit_axis)


def _leaf_names(name: str, constants: Mapping[str, object]) -> list[str]:
    nest = constants.get(name)
    return (
        [leaf for item in nest.names(name) for leaf in _leaf_names(item, constants)]
        if isinstance(nest, Nest)
        else [name]
    )


def _arguments(order: Sequence[str], parameters: Sequence[Parameter], aliases: Mapping[str, str]) -> list[Argument]:
    """A second name for a tensor keeps its place, though the body uses only the first."""
    own = {each.name: Argument(each.name, _type_of(each), each.aligned) for each in parameters}
    names = [name for name in order if name in own or name in aliases]
    return [
        own.get(name) or own[aliases[name]]._replace(name=name, same_as=names.index(aliases[name])) for name in names
    ]


def _assembled(name: str, flat: Mapping[str, Any]) -> object:
    """The argument as the caller nested it."""
    if not isinstance(nest := flat[name], Nest):
        return flat[name]
    items: list[Any] = [_assembled(item, flat) for item in nest.names(name)]
    if nest == lists.NEST:
        return ListOfTensors(*items)
    return SingleElement(items[0].handle) if nest.kind is None else nesting.rebuilt(nest, items)


def translate(
    function: FunctionType,
    lines: list[str],
    parameters: Sequence[Parameter],
    constants: Mapping[str, object],
    aliases: Mapping[str, str],
    attributes: Mapping[str, object],
) -> ir.Module:
    """`lines` are those of the function's file. `aliases` maps a name to the parameter whose tensor it also names,
    and `attributes` are those of the dialect's `Kernel`."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    interpreter = Interpreter(Heap([(function.__name__, function), *constants.items()]))
    with tile_context(), ir.Location.file(location_name(code.co_filename), code.co_firstlineno, 1):
        if (body := interpreter.inlinable(function, lines)) is None:
            raise error(
                f"the source of {function.__name__} cannot be read",
                cause="a kernel is compiled from its text, which exec() and the plain Python prompt do not keep, "
                "and which is lost if its file is edited after import",
                remedy="define the kernel in a file, or in IPython or a notebook; after an edit, reload the module",
            )
        module = new_module()
        with ir.InsertionPoint(module.body):
            symbol = re.sub(r"\W", "_", function.__name__, flags=re.ASCII) if function.__name__ != "_" else "kernel"
            order = [leaf for name in names for leaf in _leaf_names(name, constants)]
            kernel = Kernel.create(symbol, declared := _arguments(order, parameters, aliases))
        for name, value in attributes.items():
            setattr(kernel, name, value)
        trace = Trace(kernel, interpreter.call_back)
        with tracing(trace), trace.inside(trace.region):
            arguments: dict[str, object] = {
                each.name: Tensor(handle) if types.is_memory(each.type) else Value.of(handle)
                for each, handle in zip(declared, kernel.body.arguments, strict=True)
            }
            arguments |= {name: arguments[other] for name, other in aliases.items()}
            try:
                interpreter.inline(body, {name: _assembled(name, {**arguments, **constants}) for name in names})
            except CompileError as fault:  # it names the author's lines, which the interpreter's frames would bury
                raise fault.with_traceback(None) from fault.__cause__
            func.return_([])
        # Translation carries values on the chance that they will be read. A promise is checked even if it is unused.
        remove_dead_code(kernel.operation, sparing=(ops.MultipleOf,))
        remove_unused_combiners(module.operation)
    return module
