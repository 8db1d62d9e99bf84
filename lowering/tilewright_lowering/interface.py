"""What goes into the pipeline and what comes out of it, as plain data that needs no MLIR."""

from dataclasses import dataclass

from tilewright_dialect.dtypes import DType
from tilewright_dialect.targets import Target

STAGES = ("tile", "scheduled", "synced", "nvgpu", "nvvm", "ptx")
MAP_BYTES, LARGEST_EXTENT, STRIDE_LIMIT = 128, (1 << 31) - 1024, 1 << 40  # of a tensor map


@dataclass(frozen=True)
class Options:
    target: Target
    check_hints: bool = False  # trap where a `multiple_of` promise is broken
    wait_timeout: bool = False  # turn a wait that never ends into a device assertion that names it
    in_order: bool = False  # move no dot or epilogue into another iteration


@dataclass(frozen=True)
class Parameter:
    """One argument of the kernel: a scalar if `rank` is 0, else a tensor."""

    name: str
    dtype: DType
    rank: int = 0
    unit_axis: int | None = None
    aligned: bool = False
    written: bool = False
    extents: tuple[int | None, ...] = ()  # None: any; hand-written IR may fix some


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor that the launch makes for a whole tensor argument."""

    parameter: int
    order: tuple[int, ...]  # the tensor's axes, outermost first; the last is its unit-stride axis
    box: tuple[int, ...]  # in that order
    swizzle: int  # bytes; 0 for none
    typed: bool  # it adds, so it needs the true element type; otherwise any type of that width serves


@dataclass(frozen=True)
class Compiled:
    """A kernel's PTX and how to launch it.

    The entry takes, in order: each tensor map by value (128 bytes, 64-aligned); then for each parameter a scalar
    (a bool as one byte), or a tensor's address, its extents and its strides in elements, all 64 bits wide; then,
    if there are maps, 64 bits in which bit i says that every map of parameter i could be made. A map that could
    not be made is never used, and may hold anything. Making one needs every extent to be from 1 to 2^31 - 1024.
    """

    ptx: str
    entry: str
    parameters: tuple[Parameter, ...]
    tensor_maps: tuple[TensorMap, ...]
    threads: int
    shared_bytes: int
    cluster: tuple[int, ...]
    persistent: bool
    pdl: bool
    explanation: str
    cooperative: bool = False  # its blocks wait for one another, so a launch must have all of them resident
