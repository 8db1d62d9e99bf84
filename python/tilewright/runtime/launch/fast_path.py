"""Writes, for a call that passed its checks, a function that launches all calls like it at a fraction of their cost.

A fast path is straight-line Python. It reads each torch tensor once, and declines whatever it is not sure of: the full
checks then choose other code, or say what is wrong. For a written matrix of float16, `a0`, it holds:

    if not k0(a0):
        if type(a0) is not k1 or a0.dtype is not k2 or a0.get_device() != 0 or a0.is_neg(): break
    p0 = a0.data_ptr(); n0_0, n0_1, = a0.shape; s0_0, s0_1, = a0.stride()
    if not p0 or p0 % 16 or s0_1 != 1 or s0_0 & 7 or s0_0 < n0_1:
        s0_0, s0_1, = k3(p0 and p0 % 16 + 16, n0_0, n0_1, s0_0, s0_1)

It also holds the guards on what the kernel read from Python, and bumps the versions of the tensors that it writes.

Only numbers, attributes and names of our own go into the text. All else reaches it as a global, `k0` and on.
"""

import functools
import itertools
import struct
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays.arguments import ALIGNMENT, LEAST_UNSIGNED, Array, Nest
from tilewright.runtime.arrays.descriptions import describe
from tilewright.runtime.guards.checks import Guards
from tilewright.runtime.guards.constants import is_settled, key_of
from tilewright.runtime.guards.dependencies import signature_guards
from tilewright.runtime.launch import abi, autograd
from tilewright.runtime.launch.calls import Call, interceptors
from tilewright.runtime.launch.grids import NO_GRID, Grid
from tilewright.runtime.launch.tensor_reads import TensorRead
from tilewright.runtime.launch.torch_internals import torch_guard, version_bumper
from tilewright_dialect.dtypes import UINT64
from tilewright_lowering.interface import Parameter, TensorMap

Site = tuple[Any, Grid]  # a `Launchable`, whose module imports this one, and its grid
Declines = Callable[[Site, tuple[object, ...], Mapping[str, object]], bool | None]  # or else it has launched
Otherwise = Callable[[Site, tuple[object, ...], Mapping[str, object], object], None]


class FastPath(NamedTuple):
    """One text under two signatures. `entry` is called in the kernel's place, which saves packing the arguments."""

    declines: Declines
    entry: Callable[..., None]  # takes the site and the call's own arguments, and passes on what it declines
    guards: Guards  # on what the kernel reads from Python, which both hold inline


class _Absent:
    """An argument that was left out. It is known by its type, as torch 2.11 cannot trace `is` on a symbolic number."""


_ABSENT = _Absent()
# Of `struct`, for the scalars that Python kernels have. It packs its native sizes, such as "n", much the quickest.
_CODES = {"bool": "?", "int64": "n", "float32": "f"}

# The loop runs once at most. Leaving it declines the call. It is spelt as Python's specialising interpreter runs best.
_BODY = """\
        try:
            {guards}
            launch = idle.pop() if idle else new_launch()
            pack(launch.values, 0, {values})
        except Exception:
            break
        launchable, grid = site
        if (stream := launchable._stream) is None:
            stream = current_stream({device})
        if grid is not launch.grid or stream != launch.stream:
            extents = extents_of(grid)
            if 0 in extents:
                return idle.append(launch)
            if extents != launch.grid or stream != launch.stream:
                launch.aim(extents, stream, grid if type(grid) is int or grid is NO_GRID else extents)
        {record}
        submit = launch.try_submit
        if status := submit():
            launch.recover(status)
        idle.append(launch)
        return None"""
_FUNCTIONS = """\
def declines(site, args, kwargs):
    while len(args) == {count} and {has_keywords}:
        [{positional}] = args; [{named}] = {from_kwargs}
{body}
    return True

def entry(site, {optional_positional} /, *more, {optional_named} **others):
    while not (is_traced() or more or others or interceptors or ever_simulated and simulation()):
{body}
    otherwise(site, *as_given([{positional}], more, [{named}], others), declines)
"""


@dataclass(frozen=True, eq=False)
class KeyGuard:
    """A guard on the arguments of a call: the key that `key_of` makes of them is among `accepted`."""

    key_of: Callable[..., Hashable]
    names: Sequence[str] | None  # the arguments that it is given; None for every extent of every tensor
    accepted: set[Hashable]


def can_serve(call: Call, bound: Mapping[str, object]) -> bool:
    """Only torch tensors on a GPU are worth it. With no tensor, the device could differ from call to call."""
    torch = sys.modules.get("torch")
    tensors = [bound[name] for name, argument in call.arguments.items() if isinstance(argument, Array)]
    return bool(torch and call.device >= 0 and tensors and all(isinstance(each, torch.Tensor) for each in tensors))


def write(
    call: Call,
    positional: Sequence[str],
    keywords: Sequence[str],
    bound: Mapping[str, object],
    is_choosy: bool,
    guards: Guards,
    key_guard: KeyGuard | None,
    otherwise: Otherwise,
) -> FastPath:
    """With `is_choosy`, it declines tensors for which other code would be compiled, even if this code could serve."""
    return _Writer(call, bound, is_choosy, guards).write(positional, keywords, key_guard, otherwise)


class _Writer:
    def __init__(self, call: Call, bound: Mapping[str, Any], is_choosy: bool, guards: Guards) -> None:
        self._call, self._bound, self._is_choosy, self._guards = call, bound, is_choosy, guards
        self._variables = {name: f"a{number}" for number, name in enumerate(bound)}
        self._globals: dict[str, Any] = {}
        self._lines: list[str] = []
        self._unpacked: set[str] = set()  # the items of containers
        self._tensors: dict[str, TensorRead] = {}

    def write(
        self, positional: Sequence[str], keywords: Sequence[str], key_guard: KeyGuard | None, otherwise: Otherwise
    ) -> FastPath:
        call, program, variables = self._call, self._call.program, self._variables
        parameters = {parameter.name: parameter for parameter in program.compiled.parameters}
        for name, value in self._bound.items():  # constants first: most often, they are what differs
            nest = argument if isinstance(argument := call.arguments.get(name), Nest) else None
            is_given = name in (*positional, *keywords) or name in self._unpacked
            is_constant = not nest and name not in (*parameters, *program.aliases)
            is_read = key_guard is not None and name in (key_guard.names or ())
            if not is_given and (is_read or not (is_constant and is_settled(key_of(name, value)))):
                self._lines.append(f"{variables[name]} = {self._global(value)}")
                is_given = True
            if is_given and is_constant:
                self._constant(variables[name], value)
            if nest:
                self._unpack(name, nest)
        for guard in self._guards.all:
            self._decline_if(guard.has_changed.source(self._global))
        self._kinds([parameter for parameter in parameters.values() if parameter.rank])
        for parameter in parameters.values():
            self._tensor(parameter) if parameter.rank else self._scalar(parameter)
        for name, other in program.aliases.items():
            self._alias(variables[name], variables[other])
        if key_guard:
            self._key_guard(key_guard)
        self._keep_apart()
        self._maps(program.compiled.tensor_maps, list(parameters))
        codes, values = zip(*map(self._field, abi.entry_layout(program.compiled)), strict=True)
        sizes = _padded_sizes(codes)
        self._globals |= {
            "idle": [],  # the driver lets go of the GIL, so each launch in progress needs memory of its own
            "new_launch": lambda: program.loaded_on(call.device).new_launch([bytes(size) for size in sizes]),
            "pack": struct.Struct("".join(codes)).pack_into,
            "extents_of": program.grids_on(call.device).extents,
            "NO_GRID": NO_GRID,
            "interceptors": interceptors,
            "simulation": simulation.active,
            "ever_simulated": simulation.ever_entered,
            "is_traced": sys.modules["torch"].compiler.is_dynamo_compiling,
            "otherwise": otherwise,
            "current_stream": devices.stream_source(),
        }
        guards, record = "\n            ".join(self._lines), "\n        ".join(self._record())
        body = _BODY.format(guards=guards, values=", ".join(values), device=call.device, record=record)
        return self._compiled(body, positional, keywords)

    def _compiled(self, body: str, positional: Sequence[str], keywords: Sequence[str]) -> FastPath:
        """No guard accepts `_ABSENT`, so a call that leaves an argument out is declined."""
        by_position, by_name = ([self._variables[name] for name in names] for names in (positional, keywords))
        text = _FUNCTIONS.format(
            body=body,
            count=len(positional),
            has_keywords="kwargs.keys() == keywords" if keywords else "not kwargs",
            positional=", ".join(by_position),
            named=", ".join(by_name),
            from_kwargs=_targets([f"kwargs[{self._global(name)}]" for name in keywords]) if keywords else "()",
            optional_positional="".join(f"{variable}=ABSENT, " for variable in by_position),
            optional_named="".join(f"{variable}=ABSENT, " for variable in by_name),
        )
        self._globals |= {
            "ABSENT": _ABSENT,
            "keywords": set(keywords),
            "as_given": functools.partial(_as_given, keywords),
        }
        exec(compile(text, "<tilewright launch>", "exec"), self._globals)
        entry, names = self._globals["entry"], dict(zip(by_name, keywords, strict=True))
        code = entry.__code__
        # Only now do keywords get the user's names, which may be those of the body's own variables or globals.
        entry.__code__ = code.replace(co_varnames=tuple(names.get(each, f"_own_{each}") for each in code.co_varnames))
        entry.__kwdefaults__ = dict.fromkeys(keywords, _ABSENT)
        return FastPath(self._globals["declines"], entry, self._guards)

    def _global(self, value: object) -> str:
        self._globals[name := f"k{len(self._globals)}"] = value
        return name

    def _decline_if(self, *conditions: str, indent: str = "") -> None:
        self._lines.append(f"{indent}if {' or '.join(conditions)}: break")

    def _constant(self, variable: str, value: object) -> None:
        key, known = key_of("", value), self._global(value)
        if value is None or type(value) is bool:
            self._decline_if(f"{variable} is not {known}")
        elif type(value) in (int, str):
            differs = f"type({variable}) is not {type(value).__name__} or {variable} != {known}"
            self._decline_if(f"{variable} is not {known} and ({differs})")
        else:
            differs = f"{self._global(key_of)}('', {variable}) != {self._global(key)}"
            doubts = [f"{variable} is not {known}"]  # the key is slow to make, and the very object may not need it
            if type(value) is FunctionType and not any(
                (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
            ):
                doubts += [guard.has_changed.source(self._global) for guard in signature_guards(value).all]
            elif not is_settled(key):
                doubts = ["True"]
            self._decline_if(f"({' or '.join(doubts)}) and {differs}")

    def _unpack(self, name: str, nest: Nest) -> None:
        """Python refuses a sequence of another length."""
        variable, value = self._variables[name], self._bound[name]
        items = [self._variables[each] for each in nest.names(name)]
        self._unpacked.update(nest.names(name))
        self._decline_if(f"type({variable}) is not {self._global(type(value))}")
        if nest.kind is None:
            self._decline_if(f"{variable}.ndim")
            self._lines.append(f"{items[0]} = {variable}[None]")
        elif isinstance(value, tuple | list):
            self._lines.append(f"[{', '.join(items)}] = {variable}")
        else:
            for item, suffix in zip(items, nest.suffixes, strict=True):
                self._lines.append(f"{item} = getattr({variable}, {self._global(suffix[1:])})")

    def _scalar(self, parameter: Parameter) -> None:
        """`struct` refuses a number that is out of range."""
        variable, dtype = self._variables[parameter.name], parameter.dtype
        self._decline_if(f"type({variable}) is not {self._global(type(self._bound[parameter.name]))}")
        if dtype.kind == "bool":
            self._decline_if(f"not 0 <= {variable} <= 1")
        elif dtype == UINT64 and self._is_choosy:
            self._decline_if(f"{variable} < {LEAST_UNSIGNED}")

    def _field(self, field: abi.Field) -> tuple[str, str]:
        """Its code for `struct`, and its value."""
        parameter = self._call.program.compiled.parameters[field.parameter]
        variable, dtype = self._variables[parameter.name], parameter.dtype
        match field.kind:
            case "map":
                return f"{abi.MAP_BYTES}s", f"m{field.number}"
            case "usable":
                return "N", "usable"
            case "address":
                return "N", self._tensors[parameter.name].address
            case "extent":
                return "n", self._tensors[parameter.name].shape[field.number]
            case "stride":
                return "n", self._tensors[parameter.name].strides[field.number]
        if dtype.name in _CODES:
            return _CODES[dtype.name], variable
        return f"{dtype.itemsize}s", f"{self._global(abi.scalar_packer(dtype))}({variable})"

    def _kinds(self, parameters: Sequence[Parameter]) -> None:
        """Each tensor's class, dtype, device and sign, a dense vector's stride, and that no tracer is at work.

        torch's own guard tests them all at once. It also refuses what does not matter here, such as another
        `requires_grad`, so where it fails or is missing they are tested one by one.
        """
        for parameter in parameters:
            array = self._call.arguments[parameter.name]
            assert isinstance(array, Array)
            self._tensors[parameter.name] = TensorRead(len(self._tensors), parameter, array)
        variables, indent = [self._variables[name] for name in self._tensors], ""
        examples, tracer = [self._bound[name] for name in self._tensors], self._global(autograd.active_tracer)
        if guard := torch_guard(examples, [each.is_dense_vector for each in self._tensors.values()]):
            modes, check = self._global(guard.dispatch_modes), self._global(guard.check)
            self._lines += [f"needs_care = {guard.needs_care}", f"if {modes}() or not {check}({', '.join(variables)}):"]
            indent = "    "
        for name, tensor in self._tensors.items():
            variable, given = self._variables[name], self._bound[name]
            differences = [
                f"type({variable}) is not {self._global(type(given))}",
                f"{variable}.dtype is not {self._global(given.dtype)}",
                f"{variable}.get_device() != {tensor.example.device}",
                f"{variable}.is_neg()",
            ]
            if tensor.is_dense_vector:
                differences.append(f"{variable}.stride() != (1,) and {variable}.shape not in ((0,), (1,))")
            self._decline_if(*differences, indent=indent)
        self._decline_if(f"{tracer}()", indent=indent)
        self._lines.append(f"{indent}needs_care = True")

    def _record(self) -> list[str]:
        """Bumps the versions of the written tensors, and leaves any case that needs more to `record_writes`."""
        call, torch = self._call, sys.modules["torch"]
        names = list(autograd.tensors_among(self._bound, call.arguments))
        if not (written := [self._variables[name] for name in names if name in call.written_names]):
            return []
        variables, forward_ad = [self._variables[name] for name in names], torch.autograd.forward_ad
        needs_grad = " or ".join(f"{each}.requires_grad" for each in variables)
        is_inference = " or ".join(f"{each}.is_inference()" for each in written)
        in_grad_mode, in_inference_mode = map(self._global, (torch.is_grad_enabled, torch.is_inference_mode_enabled))
        care = f"{in_grad_mode}() and ({needs_grad}) or not {in_inference_mode}() and ({is_inference})"
        doubts = [
            care if call.program.aliases else f"needs_care and ({care})",  # torch's guard sees no second name
            f"{self._global(forward_ad)}._current_level >= 0" if hasattr(forward_ad, "_current_level") else "True",
        ]
        record = functools.partial(autograd.record_writes, call.program.name, written=call.written_names)
        tensors = ", ".join(f"{self._global(name)}: {self._variables[name]}" for name in names)
        return [
            f"if {' or '.join(doubts)}: {self._global(record)}({{{tensors}}})",
            f"else: {self._global(version_bumper())}(({_targets(written)}))",
        ]

    def _tensor(self, parameter: Parameter) -> None:
        variable, tensor = self._variables[parameter.name], self._tensors[parameter.name]
        address, shape, strides = tensor.address, _targets(tensor.shape), _targets(tensor.strides)
        judge = self._global(_remembered(tensor.judged_strides, self._is_choosy))
        judged = f"{judge}({address} and {address} % {ALIGNMENT} + {ALIGNMENT}, {tensor.sizes})"
        if tensor.is_dense_vector:
            reading, judging = f"{tensor.shape[0]} = {variable}.numel()", f"if not {judged}: break"
        else:
            reading, judging = f"{shape} = {variable}.shape; {strides} = {variable}.stride()", f"{strides} = {judged}"
        self._lines.append(f"{address} = {variable}.data_ptr(); {reading}")
        doubts = tensor.doubts()
        self._lines += [f"if {' or '.join(doubts)}:", f"    {judging}"] if doubts else [judging]

    def _key_guard(self, key_guard: KeyGuard) -> None:
        if key_guard.names is None:
            names = [self._call.program.aliases.get(name, name) for name in self._call.arguments]
            values = [extent for name in names if name in self._tensors for extent in self._tensors[name].shape]
        else:
            values = [self._variables[name] for name in key_guard.names]
        self._decline_if(
            f"{self._global(key_guard.key_of)}({', '.join(values)}) not in {self._global(key_guard.accepted)}"
        )

    def _alias(self, variable: str, other: str) -> None:
        self._decline_if(f"{variable} is not {other} and not {self._global(_is_same_view)}({variable}, {other})")

    def _keep_apart(self) -> None:
        tensors = list(self._tensors.values())
        for number, a in enumerate(tensors):
            others = [b for at, b in enumerate(tensors) if at > number or not b.parameter.written]
            if not (a.parameter.written and others):
                continue
            self._lines.append(f"span = {a.span()}")
            for b in others:
                share = self._global(_remembered(a.shares_elements, b))
                # Distances are small numbers, on which Python is quicker than on addresses.
                are_near = f"(gap < span if (gap := {b.address} - {a.address}) >= 0 else -gap < {b.span()})"
                self._decline_if(f"{are_near} and {share}(-gap, ({a.sizes}), ({b.sizes}))")

    def _maps(self, maps: Sequence[TensorMap], names: Sequence[str]) -> None:
        if not maps:
            return
        self._lines.append(f"usable = {abi.all_usable(len(names))}")
        for number, wanted in enumerate(maps):
            tensor, blank = self._tensors[names[wanted.parameter]], self._global(abi.NO_MAP)
            encoder = self._global(_remembered(tensor.map_encoder, wanted))
            self._lines += [
                f"if (m{number} := {encoder}({tensor.sizes})({tensor.address})) is None:",
                f"    m{number} = {blank}; usable &= {~(1 << wanted.parameter)}",
            ]


def _as_given(
    keywords: Sequence[str],
    positional: list[object],
    more: tuple[object, ...],
    named: list[object],
    others: dict[str, object],
) -> tuple[tuple[object, ...], dict[str, object]]:
    while positional and type(positional[-1]) is _Absent:
        positional.pop()
    for name, value in zip(keywords, named, strict=True):
        if type(value) is not _Absent:
            others[name] = value
    return (*positional, *more), others


def _padded_sizes(codes: Sequence[str]) -> list[int]:
    """The size of each field, with the padding that `struct` puts before the next."""
    ends = [struct.calcsize(prefix) for prefix in itertools.accumulate(codes)]
    starts = [end - struct.calcsize(code) for end, code in zip(ends, codes, strict=True)]
    return [following - start for start, following in itertools.pairwise([*starts, ends[-1]])]


def _remembered(function: Callable[..., object], first: object) -> Callable[..., object]:
    return functools.lru_cache(maxsize=1024)(functools.partial(function, first))


def _targets(variables: Sequence[str]) -> str:
    return ", ".join(variables) + ","


def _is_same_view(a: object, b: object) -> bool:
    return type(a) is type(b) and describe("", a) == describe("", b)
