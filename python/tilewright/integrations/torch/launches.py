"""The launch of a user's kernel as a call of an op, and back.

Which arguments a kernel writes, and even which are tensors, can change from launch to launch, and a schema cannot. So
the op takes lists, and a description in JSON that says which item is which argument and that holds the constants.
"""

import functools
import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilewright.integrations.torch.constants import decoded, encoded, reference_to, referent
from tilewright.integrations.torch.gradients import check_not_captured, is_transformed
from tilewright.integrations.torch.registration import define
from tilewright.integrations.torch.surroundings import has_deferred_write, recompile_on_change
from tilewright.integrations.torch.written import written_by
from tilewright.jit.kernel import Kernel
from tilewright.runtime.arrays.arguments import ALIGNMENT, CPU, Array, parameter_of
from tilewright.runtime.arrays.descriptions import check_dtype
from tilewright.runtime.arrays.dtypes import dtype_name
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.built import Built
from tilewright.runtime.guards.checks import Guards
from tilewright.runtime.guards.constants import key_of
from tilewright.runtime.guards.dependencies import footprint_of, guards_for
from tilewright.runtime.launch.autograd import is_making_a_graph
from tilewright.runtime.launch.grids import NO_GRID, Constants, keywords_for
from tilewright.tuning.autotune import Tuned
from tilewright_dialect.errors import CompileError

# A `float[]` would make a constant of a number such as `1 / x.shape[0]`, and torch cannot save an empty `Scalar[]`.
_SCHEMA = """(
    Tensor[] read, Tensor(a!)[] written, SymInt[] integers, Scalar[]? floats, SymInt[] grids, str description
) -> ()"""
_LISTS = "read", "written", "integers", "floats"
_LIST_OF_NUMBER = {int: "integers", torch.SymInt: "integers", float: "floats", torch.SymFloat: "floats"}


class LaunchOperator:
    """Dynamo traces `call` and all that it uses, so that stays with plain values and the least of Python."""

    def __init__(self, kernel: Kernel | Tuned | Built, may_break_graph: bool = False) -> None:
        """With `may_break_graph`, Dynamo runs a launch that no graph can hold between two graphs."""
        self._may_break_graph = may_break_graph
        self.kernel, self._signature, self._reference = kernel, kernel._signature, reference_to(kernel)
        self._op = _op_named("launch_" + re.sub(r"\W", "_", self._signature.kernel, flags=re.ASCII))
        self._configs = _configured_constants(kernel)
        self._tuned = {name: None for constants in self._configs for name in constants}
        plain = kernel.kernel if isinstance(kernel, Tuned) else kernel
        self._constants = tuple(plain._fixed if isinstance(plain, Built) else dict(plain._constant))

    def configured(self, options: Mapping[str, Any]) -> Any:
        return self.kernel.options(**options) if options else self.kernel

    def call(
        self, options: Mapping[str, Any], grid: Any, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> None:
        may_break = self._may_break_graph and can_run_eagerly(args, kwargs)
        if not any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values())):
            return self._eagerly(options, grid, args, kwargs)  # NumPy arrays, while some dispatch mode is on
        if options.get("stream") is not None:
            if may_break:
                return self._eagerly(options, grid, args, kwargs)
            raise ValueError("stream= cannot be traced; leave it out, and the kernel runs in torch's current stream")
        bound = self._signature.bind(args, {**self._tuned, **kwargs})
        left_out = [name for name in self._constants if name not in (*self._signature.names[: len(args)], *kwargs)]
        tensors: dict[str, torch.Tensor] = {}
        numbers: dict[str, list[Any]] = {"integers": [], "floats": []}
        places: list[tuple[Any, ...]] = []
        for name in self._signature.names:
            value = bound[name]
            if name in left_out:
                continue
            if name in self._constants or value is None or type(value) in (bool, torch.SymBool):
                places.append((name, "constant", encoded(value)))
            elif not isinstance(value, torch.Tensor):
                if may_break and type(value) not in _LIST_OF_NUMBER:
                    return self._eagerly(options, grid, args, kwargs)
                places.append((name, _list_of(name, value)))
                numbers[_list_of(name, value)].append(value)
            elif same := [other for other, tensor in tensors.items() if tensor is value]:
                places.append((name, "same", same[0]))
            else:
                places.append((name, "tensor", _layout(value)))
                tensors[name] = value
        described = self._reference, [(name, encoded(value)) for name, value in options.items()], places
        if torch.compiler.is_dynamo_compiling() and not _watch_surroundings(*described):
            torch._dynamo.graph_break(msg="the traced code changes a Python value that this Tilewright kernel reads")
        written = _written_if_it_compiles(*described) if may_break else _written(*described)
        if isinstance(written, str):  # the launch itself raises it, as the error that it is
            torch._dynamo.graph_break(msg=written)
            return self._eagerly(options, grid, args, kwargs)
        if may_break and not written:  # it is there to print or to assert, and a graph would drop it as dead
            return self._eagerly(options, grid, args, kwargs)
        if is_transformed():
            check_not_captured(f"the kernel {self._signature.kernel}", [tensors[name] for name in written])
        self._op(
            [tensor for name, tensor in tensors.items() if name not in written],
            [tensor for name, tensor in tensors.items() if name in written],
            numbers["integers"],
            numbers["floats"] or None,
            self._grids(grid, {name: bound[name] for name in self._constants}),
            _description(*described, written),
        )

    def _eagerly(
        self, options: Mapping[str, Any], grid: Any, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> None:
        outside_the_graph(_launch_plainly, self, options, grid, args, kwargs)

    def _grids(self, grid: Any, constants: dict[str, object]) -> list[Any]:
        """No extents, those of one grid, or those of a grid for each configuration."""
        if type(grid) is type(NO_GRID):  # torch 2.11 cannot ask `is` of a symbolic size
            return []
        if not callable(grid):
            return _extents(grid)
        defaults = {name: self._signature.defaults.get(name) for name in self._tuned}
        grids = [_evaluated(grid, {**constants, **defaults, **config}) for config in self._configs]
        return [extent for each in grids for extent in _extents(each)]


def can_run_eagerly(args: tuple[object, ...], kwargs: Mapping[str, object]) -> bool:
    """Dynamo can break its graph, and leaves a function to Python once it has compiled it too often."""
    return torch.compiler.is_dynamo_compiling() or not is_making_a_graph((*args, *kwargs.values()))


@torch.compiler.disable(
    reason="no graph can hold this Tilewright launch: it has a stream of its own, writes nothing, is given an array "
    "that is no torch tensor, or runs without MLIR"
)
def outside_the_graph(function: Callable[..., object], *args: object) -> Any:
    """Dynamo would otherwise trace the runtime, the compiler and the simulator."""
    return function(*args)


def _launch_plainly(
    operator: LaunchOperator,
    options: Mapping[str, Any],
    grid: Any,
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
) -> None:
    operator.configured(options)[grid](*map(_as_given, args), **{name: _as_given(v) for name, v in kwargs.items()})


def _as_given(value: object) -> object:
    """A NumPy scalar leaves a graph as an array."""
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _configured_constants(kernel: object) -> list[dict[str, object]]:
    return [dict(config.constants) for config in kernel.configs] if isinstance(kernel, Tuned) else [{}]


def _list_of(name: str, number: object) -> str:
    if type(number) not in _LIST_OF_NUMBER:
        raise TypeError(
            f"argument '{name}' is a {type(number).__name__}, which a traced launch cannot be given; "
            "pass a torch tensor, a Python number or None, or annotate the parameter with tw.Const"
        )
    return _LIST_OF_NUMBER[type(number)]


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    """All that the front end asks of a tensor: its dtype, and which extents and strides are 1."""
    ones = [[statically_known_true(number == 1) for number in numbers] for numbers in (tensor.shape, tensor.stride())]
    return dtype_name(tensor.dtype), *ones


def _extents(grid: Any) -> list[Any]:
    extents = list(grid) if isinstance(grid, (tuple, list)) else [grid]
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"the grid has {len(extents)} extents; pass one to three")
    return [*extents, 1, 1][:3]


def _evaluated(grid: Any, constants: dict[str, object]) -> Any:
    """As a launch calls a grid function, but leaving its sizes symbolic."""
    keywords = keywords_for(grid, constants)
    return grid(Constants(constants)) if keywords is None else grid(**keywords)


def _kernel_of(reference: str, options: Sequence[Any]) -> Any:
    kernel = referent(reference)
    return kernel.options(**{name: decoded(value) for name, value in options}) if options else kernel


def _example(dtype: str, is_single: Sequence[bool], is_unit: Sequence[bool]) -> Array:
    shape, strides = tuple(1 if one else 2 for one in is_single), tuple(1 if one else ALIGNMENT for one in is_unit)
    return Array(shape, strides, dtype, ALIGNMENT, CPU)


@torch.compiler.assume_constant_result
def _written(reference: str, options: Sequence[Any], places: Sequence[Any]) -> tuple[str, ...]:
    """The tensors that the launch writes, each under its first name."""
    examples: dict[str, object] = {}
    first_names = {}
    for name, *place in places:
        match place:
            case ["tensor", layout]:
                check_dtype(label(name), layout[0])
                examples[name] = _example(*layout)
            case ["same", first]:
                examples[name], first_names[name] = examples[first], first
            case ["constant", item]:
                examples[name] = decoded(item)
            case [numbers]:
                examples[name] = 0 if numbers == "integers" else 0.0
    written = map(parameter_of, written_by(_kernel_of(reference, options), examples))  # of rank 0, it has a suffix
    return tuple(sorted({first_names.get(name, name) for name in written}))


@torch.compiler.assume_constant_result
def _written_if_it_compiles(reference: str, options: Sequence[Any], places: Sequence[Any]) -> tuple[str, ...] | str:
    """Or else the message."""
    try:
        return _written(reference, options, places)
    except (CompileError, TypeError, ValueError) as error:
        return str(error)


@torch.compiler.assume_constant_result
def _watch_surroundings(reference: str, options: Sequence[Any], places: Sequence[Any]) -> bool:
    """Ties Dynamo's graph to the Python values that the kernel reads. False if they are not yet what it should read."""
    kernel = _kernel_of(reference, options)
    code = _code_of(kernel, {name: decoded(place[1]) for name, *place in places if place[0] == "constant"})
    recompile_on_change(guards_for(*code), kernel._signature.kernel)
    return not has_deferred_write(footprint_of(*code))


@torch.compiler.assume_constant_result
def _description(reference: str, options: Sequence[Any], places: Sequence[Any], written: Sequence[str]) -> str:
    arguments = {
        name: ["written" if name in written else "read"] if place[0] == "tensor" else place for name, *place in places
    }
    return json.dumps({"kernel": reference, "options": options, "arguments": arguments})


def _code_of(
    kernel: Kernel | Tuned | Built, given: Mapping[str, object]
) -> tuple[FunctionType | None, list[tuple[str, object]]]:
    """The function and the constants from which a launch is compiled."""
    if isinstance(kernel, Built):
        return None, []
    plain = kernel.kernel if isinstance(kernel, Tuned) else kernel
    defaults = plain._signature.defaults
    constants = [*given.items(), *((name, defaults.get(name)) for name, _ in plain._constant)]
    constants += [item for each in _configured_constants(kernel) for item in each.items()]
    return plain.__tilewright_function__, constants


class _Launch:
    """A description, read once."""

    def __init__(self, description: str) -> None:
        reference, options, arguments = json.loads(description).values()
        self._kernel, self._described = _kernel_of(reference, options), (reference, options, arguments)
        self._guards: Guards | None = None  # while they hold, the kernel writes what the graph says
        self._constants = {name: decoded(place[1]) for name, place in arguments.items() if place[0] == "constant"}
        order = [name for kind in _LISTS for name, place in arguments.items() if place == [kind]]
        self._positions = {name: position for position, name in enumerate(order)}
        self._positions |= {name: self._positions[place[1]] for name, place in arguments.items() if place[0] == "same"}
        configs = _configured_constants(self._kernel)
        self._tuned = sorted({name for constants in configs for name in constants})
        self._configs = {self._key({**self._kernel._signature.defaults, **each}): n for n, each in enumerate(configs)}

    def _key(self, constants: Mapping[str, object]) -> Hashable:
        return tuple([key_of(name, constants[name]) for name in self._tuned])

    def _check_writes(self, values: Mapping[str, Any]) -> None:
        """The kernel follows Python's globals and code, and so may have changed since the graph was traced."""
        reference, options, arguments = self._described
        places = [
            (name, "tensor", _layout(values[name])) if place[0] in ("read", "written") else (name, *place)
            for name, place in arguments.items()
        ]
        guards = guards_for(*_code_of(self._kernel, self._constants))
        for name in _written(reference, options, places):
            if arguments[name] != ["written"]:
                raise RuntimeError(
                    f"{self._kernel!r} now writes argument '{name}', which it only read when the graph was traced; "
                    "trace it again"
                )
        self._guards = guards

    def run(self, values: list[object], grids: list[int]) -> None:
        def grid_for(**constants: object) -> list[int]:
            return grids[3 * self._configs[self._key(constants)] :][:3]

        grid = grid_for if len(grids) > 3 else tuple(grids) or NO_GRID
        arguments = {name: values[position] for name, position in self._positions.items()}
        if self._guards is None or self._guards.changed():
            self._check_writes(arguments)
        self._kernel[grid](**arguments, **self._constants)


_launch_for = functools.lru_cache(maxsize=1024)(_Launch)


def _launch(
    read: list[torch.Tensor],
    written: list[torch.Tensor],
    integers: list[int],
    floats: list[float] | None,
    grids: list[int],
    description: str,
) -> None:
    _launch_for(description).run([*read, *written, *integers, *(floats or [])], grids)


@functools.cache
def _op_named(name: str) -> torch._ops.OpOverload:
    """Kernels of one name share an op, as when a notebook's cell is run again: the description tells them apart."""
    return define(name, _SCHEMA, _launch, lambda *arguments: None, f"the kernel {name.removeprefix('launch_')}")
