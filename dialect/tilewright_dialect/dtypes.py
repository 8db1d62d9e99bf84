"""The element types."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DType:
    name: str  # as NumPy and torch spell it
    mlir: str
    kind: Literal["bool", "int", "uint", "float"]
    bits: int

    @property
    def itemsize(self) -> int:
        """Bytes in memory; a bool takes one."""
        return max(self.bits // 8, 1)

    def bytes_of(self, shape: Iterable[int]) -> int:
        """What a tile of this shape takes in memory."""
        return math.prod(shape) * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_fp8(self) -> bool:
        return self.is_float and self.bits == 8

    @property
    def int_range(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or bool."""
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name


BOOL = DType("bool", "i1", "bool", 1)
INT8, INT16, INT32, INT64 = (DType(f"int{bits}", f"i{bits}", "int", bits) for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{bits}", f"ui{bits}", "uint", bits) for bits in (8, 16, 32, 64))
FLOAT8_E4M3 = DType("float8_e4m3fn", "f8E4M3FN", "float", 8)
FLOAT8_E5M2 = DType("float8_e5m2", "f8E5M2", "float", 8)
FLOAT16 = DType("float16", "f16", "float", 16)
BFLOAT16 = DType("bfloat16", "bf16", "float", 16)
FLOAT32 = DType("float32", "f32", "float", 32)
FLOAT64 = DType("float64", "f64", "float", 64)

DTYPES = {
    dtype.name: dtype
    for dtype in (
        *(BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
        *(FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, BFLOAT16, FLOAT32, FLOAT64),
    )
}


@dataclass(frozen=True)
class PackedType:
    """A type whose numbers are fields of integers, the first in the lowest bits. No tile or tensor has it."""

    name: str
    bits: int

    def __repr__(self) -> str:
        return self.name


INT4, UINT4 = PackedType("int4", 4), PackedType("uint4", 4)
FLOAT4_E2M1, FLOAT8_E8M0 = PackedType("float4_e2m1fn", 4), PackedType("float8_e8m0fnu", 8)

PACKED_TYPES = {packed.name: packed for packed in (INT4, UINT4, FLOAT4_E2M1, FLOAT8_E8M0)}
