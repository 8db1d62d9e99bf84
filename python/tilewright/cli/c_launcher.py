"""A built kernel as a C header and source for the CUDA driver API. It does in C what `runtime.abi` does in Python."""

import re
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

from tilewright.runtime.built import Built
from tilewright.runtime.launch import abi
from tilewright_dialect.dtypes import BOOL, FLOAT32, FLOAT64
from tilewright_dialect.targets import Target
from tilewright_lowering.interface import Compiled, Parameter, TensorMap

_BYTES_IN_A_LINE = 24
_FIELDS = {
    "map": "&maps[{index}]",
    "scalar": "&{name}",
    "address": "&{name}.data",
    "extent": "&{name}.shape[{index}]",
    "stride": "&{name}.strides[{index}]",
    "usable": "&usable",
}
_C_TYPES = {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}


def is_stem(text: str) -> bool:
    """Whether it can name both the files and, with `_` for `-` and `.`, the functions."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", text))


def _string(text: str) -> str:
    """A literal that holds `text` whatever it is. A `?` could start a trigraph."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data) + '"'


def _list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _bytes(data: bytes) -> str:
    return "\n".join(f"    {_list(data[at : at + _BYTES_IN_A_LINE])}," for at in range(0, len(data), _BYTES_IN_A_LINE))


def _identifiers(parameters: Sequence[Parameter]) -> list[str]:
    """The prefix keeps clear of keywords, of macros and of the launcher's own names."""
    names = [re.sub(r"\W", "_", each.name, flags=re.ASCII) for each in parameters]
    is_distinct = len(set(names)) == len(names)
    return [f"arg{'' if is_distinct else index}_{name}" for index, name in enumerate(names)]


def _type(parameter: Parameter) -> str:
    dtype = parameter.dtype
    if parameter.rank:
        return "tw_tensor"
    return _C_TYPES.get(dtype) or f"{'' if dtype.kind == 'int' else 'u'}int{dtype.bits}_t"


def _description(parameter: Parameter) -> str:
    """It holds nothing of the user's text, and so can go into a comment."""
    if not parameter.rank:
        return (
            f"the bits of a {parameter.dtype}" if parameter.dtype.is_float and parameter.dtype not in _C_TYPES else ""
        )
    parts = [f"a {parameter.dtype} tensor of rank {parameter.rank}"]
    parts += [f"extent {n} along axis {axis}" for axis, n in enumerate(parameter.extents) if n is not None]
    parts += [f"stride 1 along axis {parameter.unit_axis}"] * (parameter.unit_axis is not None)
    parts += ["address and other strides multiples of 16 bytes"] * parameter.aligned
    return _list(parts)


def _kind(index: int, parameter: Parameter) -> str:
    extents = [*parameter.extents, *[None] * parameter.rank][: parameter.rank]
    unit_axis, *fixed = (-1 if each is None else each for each in (parameter.unit_axis, *extents))
    fields = parameter.rank, parameter.dtype.itemsize, unit_axis, int(parameter.aligned), f"{{{_list(fixed)}}}"
    return f"static const Kind KIND_{index} = {{{_list(fields)}}};"


def _map(index: int, wanted: TensorMap, parameter: Parameter) -> str:
    names = abi.map_element(parameter.dtype, wanted.typed), abi.map_swizzle(wanted.swizzle)
    axes = (f"{{{_list(reversed(each))}}}" for each in (wanted.order, wanted.box))
    return f"static const Map MAP_{index} = {{{_list([*names, *axes])}}};"


def _check(index: int, name: str, parameter: Parameter) -> str:
    if not parameter.rank:
        return f"(void){name};"
    message = f"argument '{parameter.name}' does not suit the code; pass {_description(parameter)}"
    return f"if (!suits({name}, &KIND_{index}))\n        return {_string(message)};"


def _runs_on(target: Target) -> str:
    """`Target.runs_on`, for the variables `major` and `minor`."""
    major, minor = target.capability
    own_major = f"major == {major} && minor {'>=' if target.is_portable or target.is_family else '=='} {minor}"
    return f"major > {major} || ({own_major})" if target.is_portable else own_major


def _launch(compiled: Compiled, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The statements before a launch, and the rows of its array of parameters."""
    maps, count = compiled.tensor_maps, len(names)
    rows = [_FIELDS[kind].format(name=names[at], index=index) for kind, at, index in abi.entry_layout(compiled)]
    tensors = [index for index, parameter in enumerate(compiled.parameters) if parameter.rank]
    statements = [f"{names[index]} = settled({names[index]}, &KIND_{index});" for index in tensors]
    if maps:
        statements += [f"CUtensorMap maps[{len(maps)}];", f"uint64_t usable = UINT64_C({abi.all_usable(count)});"]
    for index, wanted in enumerate(maps):
        at = wanted.parameter
        encoding = f"encode(&maps[{index}], &MAP_{index}, &{names[at]}, &KIND_{at})"
        statements.append(f"if (!{encoding}) usable &= ~(UINT64_C(1) << {at});")
    return statements, rows or ["NULL"]


def _described(declarations: Sequence[str], parameters: Sequence[Parameter]) -> str:
    notes = [_description(each) + "; written" * each.written for each in parameters]
    return "".join(
        f",\n    /* {note} */\n    {declaration}" if note else f",\n    {declaration}"
        for declaration, note in zip(declarations, notes, strict=True)
    )


def _grid_note(compiled: Compiled) -> str:
    note = "With NULL, it runs on as many blocks as fit." if compiled.persistent else "It may not be NULL."
    return note + " The launch is cooperative: more blocks than fit at once are refused." * compiled.cooperative


def write(built: Built, stem: str) -> dict[str, str]:
    """The text of `stem.h` and of `stem.c`, by suffix."""
    compiled = built._program.compiled
    parameters, names = compiled.parameters, _identifiers(compiled.parameters)
    declarations = [f"{_type(parameter)} {name}" for parameter, name in zip(parameters, names, strict=True)]
    tables = [_kind(index, each) for index, each in enumerate(parameters) if each.rank]
    tables += [_map(index, each, parameters[each.parameter]) for index, each in enumerate(compiled.tensor_maps)]
    statements, rows = _launch(compiled, names)
    fields = {
        "target": built.target,
        "prefix": re.sub(r"[.-]", "_", stem),
        "header": f"{stem}.h",
        "entry": _string(compiled.entry),
        "threads": compiled.threads,
        "shared_bytes": compiled.shared_bytes,
        "persistent": int(compiled.persistent),
        "pdl": int(compiled.pdl),
        "cooperative": int(compiled.cooperative),
        "cluster": _list(compiled.cluster),
        "largest_extent": abi.LARGEST_EXTENT,
        "stride_limit": abi.STRIDE_LIMIT,
        "large_tensor_bit": abi.LARGE_TENSOR_BIT,
        "large_tensor_bytes": abi.LARGE_TENSOR_BYTES,
        "runs_on": _runs_on(built._program.target),
        "cubin": _bytes(built.cubin),
        "ptx": _bytes((built.ptx.encode() if built._program.target.is_portable else b"") + b"\0"),
        "grid_note": _grid_note(compiled),
        "declared": _list(declarations) or "void",
        "further": "".join(f", {each}" for each in declarations),
        "described": _described(declarations, parameters),
        "passed": _list(names),
        "tables": "\n".join(tables),
        "checks": "\n    ".join(_check(index, names[index], each) for index, each in enumerate(parameters)),
        "preparations": "\n    ".join(statements),
        "parameters": ",\n        ".join(rows),
    }
    templates = resources.files("tilewright.cli") / "templates"
    return {
        suffix: Template((templates / f"launcher{suffix}.in").read_text(encoding="ascii")).substitute(fields)
        for suffix in (".h", ".c")
    }
