"""Tilewright compiles short Python tile kernels to PTX, and derives all their synchronisation.

Importing this package loads neither MLIR nor torch: the functions of the language are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tilewright.jit.kernel import Kernel, compile_ir, kernel
from tilewright.jit.precompiling import list_kernels, precompile
from tilewright.jit.variants import NotBundled
from tilewright.language.host import Const, cdiv
from tilewright.profiling.session import profile
from tilewright.runtime.arrays.descriptions import spec
from tilewright.runtime.arrays.dtypes import (
    bfloat16,
    bool,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tilewright.runtime.arrays.lists import TensorList
from tilewright.runtime.arrays.protocol import ArrayLike
from tilewright.runtime.built import Built
from tilewright.runtime.simulation import HazardError, simulate
from tilewright.runtime.storage.bundle import Bundle
from tilewright.tuning.autotune import Config, autotune
from tilewright_dialect.dtypes import DType
from tilewright_dialect.errors import CompileError

if TYPE_CHECKING:
    from tilewright.language.builtins.assembly import inline_asm_elementwise
    from tilewright.language.builtins.atomics import atomic_and, atomic_cas, atomic_exchange, atomic_or, atomic_xor
    from tilewright.language.builtins.clusters import (
        cluster_gather,
        cluster_max,
        cluster_min,
        cluster_shared,
        cluster_size,
        cluster_sum,
    )
    from tilewright.language.builtins.combiners import associative_scan, cumprod, reduce
    from tilewright.language.builtins.cooperation import arrive, grid_barrier, signal, wait
    from tilewright.language.builtins.debugging import device_assert, device_print
    from tilewright.language.builtins.dots import dot, dot_scaled
    from tilewright.language.builtins.elementwise import (
        abs,
        ceil,
        clamp,
        cos,
        divide,
        erf,
        exp,
        exp2,
        expm1,
        floor,
        fma,
        isfinite,
        isinf,
        isnan,
        log,
        log1p,
        log2,
        maximum,
        minimum,
        round,
        rsqrt,
        sigmoid,
        signbit,
        sin,
        sqrt,
        tanh,
        where,
    )
    from tilewright.language.builtins.grid import block_id, cluster_rank, num_blocks
    from tilewright.language.builtins.memory import atomic_add, atomic_max, atomic_min, clear, copy, load, shared, store
    from tilewright.language.builtins.packing import pack, unpack
    from tilewright.language.builtins.promises import multiple_of, static_assert
    from tilewright.language.builtins.random import (
        philox,
        rand,
        rand4x,
        randint,
        randint4x,
        randn,
        randn4x,
        stochastic_round,
    )
    from tilewright.language.builtins.ranges import range, static_range
    from tilewright.language.builtins.reductions import all, any, argmax, argmin, cumsum, max, min, sum
    from tilewright.language.builtins.rings import ring, role
    from tilewright.language.builtins.sorting import argsort, histogram, sort, topk
    from tilewright.language.builtins.subscripts import gather
    from tilewright.language.builtins.target import shared_capacity
    from tilewright.language.builtins.tensors import Tensor
    from tilewright.language.builtins.tile_grids import tiles
    from tilewright.language.builtins.tiles import arange, concat, flip, full, stack, zeros
    from tilewright.language.values import Value as Scalar
    from tilewright.language.values import Value as Tile
else:
    from tilewright.language.annotations import Scalar, Tensor, Tile

__all__ = [
    "ArrayLike",
    "Built",
    "Bundle",
    "CompileError",
    "Config",
    "Const",
    "DType",
    "HazardError",
    "Kernel",
    "NotBundled",
    "Scalar",
    "Tensor",
    "TensorList",
    "Tile",
    "abs",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "arrive",
    "associative_scan",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "autotune",
    "bfloat16",
    "block_id",
    "bool",
    "cdiv",
    "ceil",
    "clamp",
    "clear",
    "cluster_gather",
    "cluster_max",
    "cluster_min",
    "cluster_rank",
    "cluster_shared",
    "cluster_size",
    "cluster_sum",
    "compile_ir",
    "concat",
    "copy",
    "cos",
    "cumprod",
    "cumsum",
    "device_assert",
    "device_print",
    "divide",
    "dot",
    "dot_scaled",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "flip",
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "floor",
    "fma",
    "full",
    "gather",
    "grid_barrier",
    "histogram",
    "inline_asm_elementwise",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "list_kernels",
    "load",
    "log",
    "log1p",
    "log2",
    "max",
    "maximum",
    "min",
    "minimum",
    "multiple_of",
    "num_blocks",
    "pack",
    "philox",
    "precompile",
    "profile",
    "rand",
    "rand4x",
    "randint",
    "randint4x",
    "randn",
    "randn4x",
    "range",
    "reduce",
    "ring",
    "role",
    "round",
    "rsqrt",
    "shared",
    "shared_capacity",
    "sigmoid",
    "signal",
    "signbit",
    "simulate",
    "sin",
    "sort",
    "spec",
    "sqrt",
    "stack",
    "static_assert",
    "static_range",
    "stochastic_round",
    "store",
    "sum",
    "tanh",
    "tiles",
    "topk",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unpack",
    "wait",
    "where",
    "zeros",
]

_SUBPACKAGES = ("ops", "sim")
_LANGUAGE_MODULES = (
    "assembly",
    "combiners",
    "atomics",
    "clusters",
    "cooperation",
    "debugging",
    "elementwise",
    "grid",
    "memory",
    "dots",
    "packing",
    "promises",
    "random",
    "ranges",
    "reductions",
    "rings",
    "sorting",
    "subscripts",
    "target",
    "tile_grids",
    "tiles",
)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"tilewright.{name}")
    if name in __all__:
        for module in _LANGUAGE_MODULES:
            function = getattr(importlib.import_module(f"tilewright.language.builtins.{module}"), name, None)
            if getattr(function, "__module__", None) == f"tilewright.language.builtins.{module}":
                globals()[name] = function
                return function
    raise AttributeError(f"module 'tilewright' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
