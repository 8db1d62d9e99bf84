"""The file of `Built.save`: a zip archive of a manifest, the PTX, the cubin and the tile IR. It holds no host code."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.runtime.arrays.arguments import MAX_RANK, RANK_ZERO, Nest
from tilewright.runtime.assembler import Assembly
from tilewright.runtime.guards.constants import Unsaved, normalised
from tilewright.runtime.launch.signature import Signature
from tilewright.runtime.program import Program
from tilewright.runtime.storage import records
from tilewright_dialect.dtypes import DType
from tilewright_dialect.errors import SourceLine
from tilewright_dialect.targets import target_named
from tilewright_lowering.interface import Compiled
from tilewright_lowering.support import files

FORMAT = 2  # any change to `_Manifest`, to `Compiled` or to the entry's parameters needs a new one
_MANIFEST, _PTX, _CUBIN, _IR = "manifest.json", "kernel.ptx", "kernel.cubin", "kernel.mlir"
_CHECKED = "checked.json"  # only for a kernel with promises: the code that tests them, which the simulator runs
_LARGEST_MEMBER = 256 << 20
DAMAGE = zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, OSError, RuntimeError  # as reading meets it


@dataclass(frozen=True)
class _Named:
    name: str
    value: object


@dataclass(frozen=True)
class _Manifest:
    format: int
    name: str
    target: str
    parameters: tuple[str, ...]  # those of the Python function, constants included
    positional: int
    defaults: tuple[_Named, ...]
    constants: tuple[_Named, ...]
    aliases: tuple[_Named, ...]
    registers: int
    spill_bytes: int
    launch: Compiled  # its PTX is a member of its own


class _OtherFormat(Exception):
    pass


def _encoded(value: Any) -> object:
    kind = type(value := normalised(value))
    if kind is tuple:
        return [_encoded(item) for item in value]
    if kind is float:
        return {"float": repr(value)}  # JSON has no infinity
    if kind is DType:
        return {"dtype": value.name}
    if kind is Nest:
        return {"items": list(value.suffixes)}
    if kind in (bool, int, str, type(None)):
        return value
    return {"unsaved": value.kind if kind is Unsaved else kind.__name__}


def _decoded(data: object) -> object:
    match data:
        case list():
            return tuple(map(_decoded, data))
        case {"float": str(text)}:
            return float(text)
        case {"dtype": name}:
            return records.typed(DType, name)
        case {"items": list(suffixes)}:
            nest = Nest(object, tuple(map(str, suffixes)))
            return RANK_ZERO if nest.suffixes == RANK_ZERO.suffixes else nest
        case {"unsaved": str(kind)}:
            return Unsaved(kind)
        case dict():
            raise ValueError("a constant is malformed")
    return data


def _named(values: Mapping[str, object]) -> tuple[_Named, ...]:
    return tuple(_Named(name, _encoded(value)) for name, value in values.items())


def save(path: Path, program: Program, signature: Signature) -> None:
    files.write_all({path: as_bytes(program, signature)})


def positional(program: Program) -> Signature:
    """For a kernel that is stored without its Python function."""
    names = *(parameter.name for parameter in program.compiled.parameters), *program.aliases
    return Signature(program.name, names, len(names))


def as_bytes(program: Program, signature: Signature) -> bytes:
    assembly = program.assembled_for(program.target.name)
    fixed = {name for name, constant in program.constants.items() if not isinstance(constant, Nest)}
    defaults = {name: value for name, value in signature.defaults.items() if name not in fixed}
    manifest = _Manifest(
        format=FORMAT,
        name=program.name,
        target=program.target.name,
        parameters=signature.names,
        positional=signature.positional,
        defaults=_named(defaults),
        constants=_named(program.constants),
        aliases=_named(program.aliases),
        registers=assembly.registers,
        spill_bytes=assembly.spill_bytes,
        launch=replace(program.compiled, ptx=""),
    )
    members: dict[str, str | bytes] = {
        _MANIFEST: json.dumps(records.plain(manifest), indent=1),
        _PTX: program.compiled.ptx,
        _CUBIN: assembly.cubin,
        _IR: program.ir_at("tile"),
    }
    if program.checked:
        members[_CHECKED] = json.dumps(records.plain(program.checked()))
    return zipped(members)


def zipped(members: Mapping[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # with no date, so it is reproducible
    return contents.getvalue()


def load(path: Path) -> tuple[Program, Signature]:
    with path.open("rb") as file:
        return read(file, str(path))


def read(file: BinaryIO, name: str) -> tuple[Program, Signature]:
    try:
        with zipfile.ZipFile(file) as archive:
            return _load(archive, name)
    except _OtherFormat as other:
        raise ValueError(
            f"{name} is a kernel in format {other}, and this Tilewright reads formats 1 to {FORMAT}; "
            "install the version that saved it, or save it again with this one"
        ) from None
    except DAMAGE as error:
        cause = error.args[-1] if error.args else "it ends too soon"
        raise ValueError(f"{name} is not a sound saved kernel ({cause}); write it again with built.save") from None


def member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > _LARGEST_MEMBER:
        raise ValueError(f"its {name} is over {_LARGEST_MEMBER >> 20} MiB")
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"its {name} is compressed by another method than deflate")
    with archive.open(name) as file:
        return file.read(_LARGEST_MEMBER + 1)


def _load(archive: zipfile.ZipFile, name: str) -> tuple[Program, Signature]:
    data = json.loads(member(archive, _MANIFEST))
    if isinstance(data, dict) and type(data.get("format")) is int and not 1 <= data["format"] <= FORMAT:
        raise _OtherFormat(data["format"])
    if isinstance(data, dict) and "launch" in data:
        data["launch"] = _upgraded(data["launch"], data.get("format"))
    manifest, text = records.typed(_Manifest, data), member(archive, _IR).decode()
    _check(manifest)

    def ir_at(stage: str) -> str:
        if stage != "tile":
            raise ValueError(f"a saved kernel has no '{stage}' IR; get it from tw.compile_ir(built.ir('tile'))")
        return text

    defaults, constants = (
        {each.name: _decoded(each.value) for each in named} for named in (manifest.defaults, manifest.constants)
    )
    program = Program(
        manifest.name,
        replace(manifest.launch, ptx=member(archive, _PTX).decode()),
        target_named(manifest.target),
        SourceLine(name, 1),
        ir_at,
        constants,
        {each.name: str(each.value) for each in manifest.aliases},
        saved=Assembly(member(archive, _CUBIN), manifest.registers, manifest.spill_bytes),
    )
    if _CHECKED in archive.namelist():
        launch = records.typed(Compiled, _upgraded(json.loads(member(archive, _CHECKED)), manifest.format))
        checked = replace(launch, parameters=manifest.launch.parameters)
        _check(replace(manifest, launch=checked))
        program.checked = lambda: checked
    return program, Signature(manifest.name, manifest.parameters, manifest.positional, defaults)


def _upgraded(launch: object, format: object) -> object:
    """A stored `Compiled` with the fields of today's. Format 1 had no cooperative launches."""
    return {"cooperative": False} | launch if format == 1 and isinstance(launch, dict) else launch


def _argument_names(manifest: _Manifest) -> set[str]:
    """Those of the function's parameters, and of all that they hold."""
    names = set(manifest.parameters)
    for each in manifest.constants:  # a container comes before its items
        if each.name in names and isinstance(nest := _decoded(each.value), Nest):
            names.update(nest.names(each.name))
    return names


def _check(manifest: _Manifest) -> None:
    """Whatever a launch indexes by."""
    launch, ranks = manifest.launch, dict(enumerate(each.rank for each in manifest.launch.parameters))
    passed = [each.name for each in launch.parameters]
    is_sound = (
        len(launch.cluster) == 3
        and min(launch.cluster) > 0
        and {*passed, *(each.name for each in manifest.aliases)} <= _argument_names(manifest)
        and all(each.value in passed for each in manifest.aliases)
        and all(
            0 <= each.rank <= MAX_RANK and each.unit_axis in (None, *range(each.rank)) for each in launch.parameters
        )
        and all(
            each.order
            and sorted(each.order) == [*range(ranks.get(each.parameter, 0))]
            and len(each.box) == len(each.order)
            and each.swizzle in (0, 32, 64, 128)
            for each in launch.tensor_maps
        )
    )
    if not is_sound:
        raise ValueError("its manifest contradicts itself")
