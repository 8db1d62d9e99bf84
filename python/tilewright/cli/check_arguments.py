"""The `--arg` specs of `tilewright check`, and saving the buffers that they describe."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.sim import SimulationError, TensorMap
from tilewright_lowering.support import files

_MAX_BYTES = 1 << 30
_PERIOD = 251
_TYPES: dict[str, np.dtype[Any]] = {
    **{f"{name}{8 * n}": np.dtype(f"{kind}{n}") for name, kind in ("uu", "bu", "si", "ii") for n in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}


def parse(specs: Sequence[str]) -> list[Any]:
    args: list[Any] = []
    for position, spec in enumerate(specs):
        try:
            args.append(_argument(spec.strip(), args))
        except ValueError as error:
            raise SimulationError(f"argument {position} ({spec}): {error}") from None
    return args


def buffers(args: Sequence[Any]) -> dict[int, NDArray[Any]]:
    arrays = (arg.array if isinstance(arg, TensorMap) else arg for arg in args)
    return {position: array for position, array in enumerate(arrays) if isinstance(array, np.ndarray)}


def save(arrays: Mapping[str, NDArray[Any]], directory: Path) -> None:
    files.write_all({directory / f"{name}.npy": _as_npy(array) for name, array in arrays.items()})


def _as_npy(array: NDArray[Any]) -> bytes:
    """Types that NumPy lacks are saved as their bits, which any NumPy can load."""
    np.save(contents := io.BytesIO(), array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}"))
    return contents.getvalue()


def _argument(spec: str, earlier: list[Any]) -> Any:
    if spec.lower() in ("null", "none"):
        return None
    if found := re.fullmatch(r"map\((.+?),\s*box\s*=\s*([\dx, ]*\d)\s*(?:,\s*swizzle\s*=\s*(\d+)\s*)?\)", spec):
        return TensorMap(_buffer(found[1].strip(), earlier), _shape(found[2]), int(found[3] or 0))
    if not spec.endswith(".npy") and (found := re.fullmatch(r"(\w+)\s*=\s*(\S+)", spec)):
        if "[" in found[2]:
            raise ValueError("PTX takes its arguments in order; leave the name out, or check the kernel's .py file")
        return _scalar(_dtype(found[1]), found[2])
    return _buffer(spec, earlier)


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _TYPES:
        raise ValueError(f"there is no type {name}; use one of {', '.join(_TYPES)}")
    return _TYPES[name]


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _scalar(dtype: np.dtype[Any], text: str) -> Any:
    try:
        if dtype.kind not in "iu":
            return dtype.type(float(text))
        value, bits = int(text, 10 if text.lstrip("+-").isdecimal() else 0), 8 * dtype.itemsize
    except ValueError:
        raise ValueError(f"{text} is not a value of type {dtype}; write it as in u32=400 or f32=0.5") from None
    if not -(1 << bits - 1) <= value < 1 << bits:  # PTX parameters have no sign, so either reading may fit
        raise ValueError(f"{text} does not fit in {bits} bits; use a wider type")
    return np.dtype(f"u{dtype.itemsize}").type(value % (1 << bits))


def _buffer(spec: str, earlier: list[Any]) -> NDArray[Any]:
    if found := re.fullmatch(r"(\w+)\s*\[([\dx, ]*\d) *\]", spec):
        return numbered(_shape(found[2]), _dtype(found[1]))
    if (found := re.fullmatch(r"arg(\d+)", spec)) and int(found[1]) in buffers(earlier):
        return buffers(earlier)[int(found[1])]
    if not spec.endswith(".npy"):
        raise ValueError("cannot read this spec; write T[n], T=value, FILE.npy, an earlier argN, null or map(...)")
    return from_file(spec)


def numbered(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    _check_size(math.prod(shape) * dtype.itemsize)
    return np.resize(np.arange(_PERIOD).astype(dtype), shape)


def from_file(spec: str) -> NDArray[Any]:
    """`FILE.npy`, or `TYPE:FILE.npy` to read its bits as that type."""
    name, _, rest = spec.partition(":")
    stored = _mapped(Path(rest if name in _TYPES else spec))
    _check_size(stored.nbytes)
    array = np.array(stored, stored.dtype.newbyteorder("="), order="C", ndmin=1)
    return array.view(_TYPES[name]) if name in _TYPES else array


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise ValueError(f"cannot load it ({error.strerror}); pass an array of numbers written by numpy.save") from None
    except Exception as error:  # NumPy reads the header as Python, so that damage there can raise almost anything
        cause = str(error).replace("mmap length is greater than file size", "it is shorter than its header says")
        cause = cause if isinstance(error, ValueError) else "its header is damaged"
        raise ValueError(f"cannot load it ({cause}); pass an array of numbers written by numpy.save") from None


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise ValueError(f"the buffer has {size} bytes, over the limit of {_MAX_BYTES}; shrink the problem")
