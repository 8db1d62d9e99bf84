"""PTX's register types, and how a literal becomes a value of one."""

from typing import Any

import numpy as np

from tilewright.sim.ptx.syntax import FloatBits

UNSIGNED: dict[int, np.dtype[Any]] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
UNSIGNED[16] = np.dtype("V16")  # only moved and compared
BITS = ("b8", "b16", "b32", "b64")
INTEGERS = ("u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64")
FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64")

# Types that NumPy lacks travel as their bits.
DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(np.bool_),
    **{f"{letter}{8 * size}": dtype for size, dtype in UNSIGNED.items() for letter in "bu" if size < 16},
    "b128": UNSIGNED[16],
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "e2m1x2": UNSIGNED[1],
    **dict.fromkeys(("bf16", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), UNSIGNED[2]),
    **dict.fromkeys(("f16x2", "bf16x2", "tf32", "u16x2", "s16x2"), UNSIGNED[4]),
    "f32x2": UNSIGNED[8],
}


def literal_bytes(value: int | float | FloatBits, type_name: str) -> bytes:
    """The little-endian bytes of a literal used as `type_name`."""
    dtype = DTYPES[type_name]
    if isinstance(value, FloatBits):
        raw = value.bits.to_bytes(value.size, "little")
        if value.size == dtype.itemsize:
            return raw
        value = float(np.frombuffer(raw, f"f{value.size}")[0])
    if type_name == "pred":
        return bytes([bool(value)])
    if isinstance(value, int) and dtype.kind != "f":
        return (value % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little")
    if dtype.kind != "f" and type_name not in ("b32", "b64"):
        raise ValueError(f"{value} is not a value of type .{type_name}")
    with np.errstate(over="ignore"):
        return np.array(float(value)).astype(f"f{dtype.itemsize}").tobytes()
