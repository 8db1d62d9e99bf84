"""Writes, for a call that passed its checks, a function that launches all calls like it at a fraction of their cost.

A short cut is straight-line Python. It reads each torch tensor once, and declines whatever it is not sure of: the full
checks then choose other code, or say what is wrong. For a written matrix of float16, `a0`, it holds:

    if type(a0) is not k0 or a0.dtype is not k1 or a0.get_device() != 0 or a0.is_neg(): return False
    p0 = a0.data_ptr(); n0_0, n0_1, = a0.shape; s0_0, s0_1, = a0.stride()
    if not p0 or s0_1 != 1 or (p0 | s0_0 * 2) & 15 or s0_0 < n0_1 * s0_1:
        s0_0, s0_1, = k2(p0 and p0 % 16 + 16, n0_0, n0_1, s0_0, s0_1)

Only numbers and names of our own go into the text. All else reaches it as a global, `k0` and on.
"""

import functools
import itertools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

from tilewright.runtime import abi, aliasing, devices
from tilewright.runtime.arrays import ALIGNMENT, Array
from tilewright.runtime.calls import Call, broken_promise, parameter_for
from tilewright.runtime.constants import key_of
from tilewright.runtime.fingerprints import READERS
from tilewright_lowering.interface import Parameter, TensorMap

# Given the grid, the stream, and the positional and keyword arguments. Says whether it has made the launch.
ShortCut = Callable[[Any, int | None, tuple[object, ...], Mapping[str, object]], bool]

_remembered = functools.lru_cache(maxsize=1024)
_CODES = {"bool": "?", "int64": "q", "float32": "f"}  # of `struct`, for the scalars that Python kernels have

_FRAME = """\
def short_cut(grid, stream, args, kwargs):
    if len(args) != {positional} or len(kwargs) != {keywords}:
        return False
    try:
        {guards}
        launch = idle.pop() if idle else new_launch()
        pack(launch.values, 0, {values})
    except Exception:
        return False
    launch.run(extents(grid), current_stream({device}) if stream is None else stream)
    idle.append(launch)
    return True
"""


def can_serve(call: Call, bound: Mapping[str, object]) -> bool:
    """Only torch tensors on a GPU are worth it. With no tensor, the device could differ from call to call."""
    torch = sys.modules.get("torch")
    tensors = [bound[name] for name, argument in call.arguments.items() if isinstance(argument, Array)]
    return bool(torch and call.device >= 0 and tensors and all(isinstance(each, torch.Tensor) for each in tensors))


def write(
    call: Call, positional: Sequence[str], keywords: Sequence[str], bound: Mapping[str, object], is_choosy: bool
) -> ShortCut:
    """With `is_choosy`, it declines tensors for which other code would be compiled, even if this code could serve."""
    return _Writer(call, bound, is_choosy).write(positional, keywords)


class _Tensor:
    """The local variables that hold what has been read of one tensor."""

    def __init__(self, number: int, array: Array) -> None:
        self.array, self.address, self.end = array, f"p{number}", f"e{number}"
        self.shape, self.strides = ([f"{letter}{number}_{axis}" for axis in range(len(array.shape))] for letter in "ns")
        self.sizes = ", ".join(self.shape + self.strides)

    def at(self, address: int, sizes: Sequence[int]) -> Array:
        rank = len(self.shape)
        return Array(tuple(sizes[:rank]), tuple(sizes[rank:]), self.array.dtype_name, address, self.array.device)


class _Writer:
    def __init__(self, call: Call, bound: Mapping[str, object], is_choosy: bool) -> None:
        self._call, self._bound, self._is_choosy = call, bound, is_choosy
        self._variables = {name: f"a{number}" for number, name in enumerate(bound)}
        self._globals: dict[str, Any] = {}
        self._lines: list[str] = []
        self._tensors: dict[str, _Tensor] = {}
        self._fields: list[tuple[str, str]] = []  # for each `.param`, its code for `struct` and its value

    def write(self, positional: Sequence[str], keywords: Sequence[str]) -> ShortCut:
        call, program, variables = self._call, self._call.program, self._variables
        parameters = {parameter.name: parameter for parameter in program.compiled.parameters}
        self._lines += [f"{_targets([variables[name] for name in positional])} = args"] * bool(positional)
        self._lines += [f"{variables[name]} = kwargs[{self._global(name)}]" for name in keywords]
        for name, value in self._bound.items():  # constants first: most often, they are what differs
            is_given, is_constant = name in (*positional, *keywords), name not in (*parameters, *program.aliases)
            if not is_given and not (is_constant and _is_settled(key_of(name, value))):
                self._lines.append(f"{variables[name]} = {self._global(value)}")
                is_given = True
            if is_given and is_constant:
                self._constant(variables[name], value)
        for parameter in parameters.values():
            self._tensor(parameter) if parameter.rank else self._scalar(parameter)
        for name, other in program.aliases.items():
            self._alias(variables[name], variables[other])
        self._keep_apart({name for name, parameter in parameters.items() if parameter.written})
        self._maps(program.compiled.tensor_maps, list(parameters))
        sizes = [struct.calcsize(f"<{code}") for code, _ in self._fields]
        self._globals |= {
            "idle": [],  # the driver lets go of the GIL, so each launch in progress needs memory of its own
            "new_launch": lambda: program.loaded_on(call.device).new_launch([bytes(size) for size in sizes]),
            "pack": struct.Struct("<" + "".join(code for code, _ in self._fields)).pack_into,
            "extents": program.grids_on(call.device).extents,
            "current_stream": devices.stream_source(),
        }
        text = _FRAME.format(
            positional=len(positional),
            keywords=len(keywords),
            guards="\n        ".join(self._lines),
            values=", ".join(value for _, value in self._fields),
            device=call.device,
        )
        exec(compile(text, "<tilewright launch>", "exec"), self._globals)
        return self._globals["short_cut"]

    def _global(self, value: object) -> str:
        self._globals[name := f"k{len(self._globals)}"] = value
        return name

    def _decline_if(self, *conditions: str) -> None:
        self._lines.append(f"if {' or '.join(conditions)}: return False")

    def _constant(self, variable: str, value: object) -> None:
        key, known = key_of("", value), self._global(value)
        if value is None or type(value) is bool:
            self._decline_if(f"{variable} is not {known}")
        elif type(value) in (int, str):
            self._decline_if(f"type({variable}) is not {type(value).__name__}", f"{variable} != {known}")
        else:
            differs = f"{self._global(key_of)}('', {variable}) != {self._global(key)}"
            self._decline_if(f"{variable} is not {known} and {differs}" if _is_settled(key) else differs)

    def _scalar(self, parameter: Parameter) -> None:
        """`struct` refuses a number that is out of range."""
        variable, dtype = self._variables[parameter.name], parameter.dtype
        self._decline_if(f"type({variable}) is not {self._global(type(self._bound[parameter.name]))}")
        if dtype.kind == "bool":
            self._decline_if(f"not 0 <= {variable} <= 1")
        if dtype.name in _CODES:
            self._fields.append((_CODES[dtype.name], variable))
        else:
            self._fields.append((f"{dtype.itemsize}s", f"{self._global(abi.scalar_packer(dtype))}({variable})"))

    def _tensor(self, parameter: Parameter) -> None:
        variable, array = self._variables[parameter.name], self._call.arguments[parameter.name]
        assert isinstance(array, Array)
        given: Any = self._bound[parameter.name]
        tensor = self._tensors[parameter.name] = _Tensor(len(self._tensors), array)
        self._decline_if(
            f"type({variable}) is not {self._global(type(given))}",
            f"{variable}.dtype is not {self._global(given.dtype)}",
            f"{variable}.get_device() != {array.device}",
            f"{variable}.is_neg()",
        )
        address, shape, strides = tensor.address, _targets(tensor.shape), _targets(tensor.strides)
        self._lines.append(
            f"{address} = {variable}.data_ptr(); {shape} = {variable}.shape; {strides} = {variable}.stride()"
        )
        judge = self._global(_remembered(functools.partial(_judged_strides, parameter, tensor, self._is_choosy)))
        judging = f"{strides} = {judge}({address} and {address} % {ALIGNMENT} + {ALIGNMENT}, {tensor.sizes})"
        doubts = _doubts(parameter, tensor)
        self._lines += [f"if {' or '.join(doubts)}:", f"    {judging}"] if doubts else [judging]
        self._fields += [("Q", address), *[("q", size) for size in tensor.shape + tensor.strides]]

    def _alias(self, variable: str, other: str) -> None:
        self._decline_if(f"{variable} is not {other} and not {self._global(_is_same_view)}({variable}, {other})")

    def _keep_apart(self, written: set[str]) -> None:
        pairs = [pair for pair in itertools.combinations(self._tensors, 2) if written.intersection(pair)]
        for tensor in self._tensors.values() if pairs else ():  # torch has no negative strides
            last = " + ".join(f"({n} - 1) * {s}" for n, s in zip(tensor.shape, tensor.strides, strict=True))
            self._lines.append(f"{tensor.end} = {tensor.address} + ({last} + 1) * {tensor.array.dtype.itemsize}")
        for a, b in ((self._tensors[first], self._tensors[second]) for first, second in pairs):
            share = self._global(_remembered(functools.partial(_share_elements, a, b)))
            are_near = f"{a.address} < {b.end} and {b.address} < {a.end}"
            self._decline_if(f"{are_near} and {share}({a.address} - {b.address}, ({a.sizes}), ({b.sizes}))")

    def _maps(self, maps: Sequence[TensorMap], names: Sequence[str]) -> None:
        if not maps:
            return
        self._lines.append(f"usable = {abi.all_usable(len(names))}")
        for number, wanted in enumerate(maps):
            tensor, blank = self._tensors[names[wanted.parameter]], self._global(abi.NO_MAP)
            encoder = self._global(_remembered(functools.partial(_map_encoder, wanted, tensor)))
            self._lines += [
                f"if (m{number} := {encoder}({tensor.sizes})({tensor.address})) is None:",
                f"    m{number} = {blank}; usable &= {~(1 << wanted.parameter)}",
            ]
        self._fields = [*[(f"{abi.MAP_BYTES}s", f"m{n}") for n in range(len(maps))], *self._fields, ("Q", "usable")]


def _targets(variables: Sequence[str]) -> str:
    return ", ".join(variables) + ","


def _is_settled(key: object) -> bool:
    """Whether the constant of this key always has it. A function's changes with what the function has captured."""
    return all(map(_is_settled, key)) if isinstance(key, tuple) else not isinstance(key, CodeType)


def _doubts(parameter: Parameter, tensor: _Tensor) -> list[str]:
    """Quick tests, one of which is true of any tensor that does not suit. There are none for an unusual parameter."""
    unit, shape, strides = parameter.unit_axis, tensor.shape, tensor.strides
    if unit is None or not parameter.aligned:
        return []
    outer = [axis for axis in range(parameter.rank) if axis != unit]
    multiples = " | ".join([tensor.address, *(f"{strides[axis]} * {parameter.dtype.itemsize}" for axis in outer)])
    doubts = [f"not {tensor.address}", f"{strides[unit]} != 1", f"({multiples}) & {ALIGNMENT - 1}"]
    doubts += [f"{n} != {fixed}" for n, fixed in zip(shape, parameter.extents, strict=False) if fixed is not None]
    if parameter.written:  # it repeats no element if each axis steps over all of the one inside it
        order = [unit, *sorted(outer, key=lambda axis: tensor.array.strides[axis])]
        doubts += [f"{strides[b]} < {shape[a]} * {strides[a]}" for a, b in itertools.pairwise(order)]
    return doubts


def _judged_strides(
    parameter: Parameter, tensor: _Tensor, is_choosy: bool, address: int, *sizes: int
) -> tuple[int, ...] | None:
    """The strides to pass, or None if the tensor does not suit. `address` is only as null, and as aligned, as its."""
    array = tensor.at(address, sizes)
    wanted = parameter_for(parameter.name, array) if is_choosy else parameter
    suits = (
        (address or array.is_empty)
        and address % parameter.dtype.itemsize == 0
        and (wanted.unit_axis, wanted.aligned) == (parameter.unit_axis, parameter.aligned)
        and not broken_promise(parameter, array)
        and not (parameter.written and aliasing.overlaps_itself(array))
    )
    return array.launch_strides(parameter.unit_axis) if suits else None


def _is_same_view(a: Any, b: Any) -> bool:
    return type(a) is type(b) and READERS[type(a)](a) == READERS[type(b)](b)


def _share_elements(a: _Tensor, b: _Tensor, distance: int, a_sizes: Sequence[int], b_sizes: Sequence[int]) -> bool:
    anywhere = 1 << 62
    return aliasing.share_elements(a.at(anywhere + distance, a_sizes), b.at(anywhere, b_sizes))


def _map_encoder(wanted: TensorMap, tensor: _Tensor, *sizes: int) -> Callable[[int], bytes | None]:
    from tilewright.runtime import driver

    request = abi.map_request(wanted, tensor.at(0, sizes))
    return driver.map_encoder(request) if request else lambda address: None
