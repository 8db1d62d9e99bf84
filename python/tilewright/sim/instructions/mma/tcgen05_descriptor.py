"""The 32 bits that give a `tcgen05.mma` its shape and types."""

from dataclasses import dataclass

from tilewright.sim.batch import Shared

_NARROW_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
INPUT_TYPES = {
    "f16": {0: "f16", 1: "bf16"},
    "tf32": {2: "tf32"},
    "i8": {0: "u8", 1: "s8"},
    "f8f6f4": _NARROW_FLOATS,
    "mxf8f6f4": _NARROW_FLOATS,
    "mxf4": {1: "e2m1"},
    "mxf4nvf4": {1: "e2m1"},
}
_OUTPUT_TYPES = {"f16": {0: "f16", 1: "f32"}, "tf32": {1: "f32"}, "i8": {2: "s32"}, "f8f6f4": {0: "f16", 1: "f32"}}


@dataclass(frozen=True)
class InstructionDescriptor(Shared):
    m: int
    n: int
    output: str
    inputs: tuple[str, str]
    is_mn_major: tuple[bool, bool]
    negates: bool
    saturates: bool
    scale_bytes: tuple[int, int]
    scale_format: str

    @classmethod
    def decode(cls, bits: int, family: str, blocks: int) -> "InstructionDescriptor | str":
        """The descriptor, or what is wrong with it."""
        is_scaled, types = family.startswith("mx"), INPUT_TYPES[family]
        m, n = (bits >> 24 & 31) << 4, (bits >> 17 & 63) << 3
        a, b = types.get(bits >> 7 & 7), types.get(bits >> 10 & 7)
        output = "f32" if is_scaled else _OUTPUT_TYPES[family].get(bits >> 4 & 3)
        majors = bool(bits >> 15 & 1), bool(bits >> 16 & 1)
        reserved = 0x8000004F if is_scaled else 0xE0800047 | (0x6000 if family == "i8" else 8)
        step = 8 * blocks * (2 if majors[1] and family not in ("f16", "tf32") else 1)
        if bits & reserved:
            return f"sets the bits {bits & reserved:#x}, which must be clear for this instruction"
        if a is None or b is None or output is None or (output == "f16" and "bf16" in (a, b)):
            return f"names types that .kind::{family} does not have"
        if m // blocks not in (64, 128) or (is_scaled and m < 128) or not 8 <= n <= 256 or n % step:
            allowed = f"M must be {64 * blocks} or {128 * blocks}, and N a multiple of {step} to 256"
            return f"has M = {m} and N = {n}, but {allowed}"
        if any(majors) and family.startswith("mxf4"):
            return "asks for an M- or N-major operand, which packed 4-bit types cannot be"
        scales = (bits >> 29 & 3, bits >> 4 & 3), "ue8m0" if bits >> 23 & 1 else "e4m3"
        return cls(m, n, output, (a, b), majors, bool((bits >> 13 ^ bits >> 14) & 1), bool(bits & 8), *scales)
