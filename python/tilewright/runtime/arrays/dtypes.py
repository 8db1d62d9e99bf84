"""The element types under their public names, and as other libraries spell them."""

import sys
from typing import TYPE_CHECKING

from tilewright_dialect import dtypes
from tilewright_dialect.dtypes import DTYPES, PACKED_TYPES, DType, PackedType

if TYPE_CHECKING:
    import numpy as np

SUPPORTED = ", ".join(DTYPES)

bool = dtypes.BOOL
int8, int16, int32, int64 = dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64
uint8, uint16, uint32, uint64 = dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.UINT64
float8_e4m3fn, float8_e5m2 = dtypes.FLOAT8_E4M3, dtypes.FLOAT8_E5M2
float16, bfloat16, float32, float64 = dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64
int4, uint4 = dtypes.INT4, dtypes.UINT4
float4_e2m1fn, float8_e8m0fnu = dtypes.FLOAT4_E2M1, dtypes.FLOAT8_E8M0


def dtype_name(spelling: object) -> str | None:
    """The name of a Tilewright, NumPy or torch dtype, supported or not; None for anything else."""
    if isinstance(spelling, DType | PackedType):
        return spelling.name
    # A library that has not been imported cannot have made the object.
    if (torch := sys.modules.get("torch")) and isinstance(spelling, torch.dtype):
        return str(spelling).removeprefix("torch.")
    if numpy := sys.modules.get("numpy"):
        is_scalar_type = isinstance(spelling, type) and issubclass(spelling, numpy.generic)
        if is_scalar_type or isinstance(spelling, numpy.dtype):
            return str(numpy.dtype(spelling))
    return None


def numpy_dtype(name: str) -> "np.dtype":
    import ml_dtypes
    import numpy as np

    return np.dtype(getattr(ml_dtypes, name, name))


def packed_type(name: str | None) -> PackedType | None:
    """torch and DLPack name a byte of FP4 for the two numbers in it."""
    return PACKED_TYPES.get((name or "").removesuffix("x2").removesuffix("_"))


def find_dtype(spelling: object) -> DType | None:
    return DTYPES.get(dtype_name(spelling) or "")
