"""Replaces each scheduled kernel by an `llvm.func` in a `gpu.module`, by running the patterns over it."""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import llvm, nvvm

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import TEXT
from tilewright_dialect.locations import error_at, without_callers
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import WARP_SIZE
from tilewright_lowering import abi
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.scalars.ranges import MAX_EXTENT
from tilewright_lowering.analysis.slow_paths import remark_on_slow_paths
from tilewright_lowering.builders.combiners import remove_unused_combiners
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.interface import Options, Parameter
from tilewright_lowering.passes import kernel_pass

# Importing a module registers its patterns.
from tilewright_lowering.patterns import (  # noqa: F401
    arithmetic,
    assembly,
    combining,
    conversions,
    debugging,
    division,
    float_division,
    grid,
    probes,
    reductions,
    selects,
    shapes,
    sorting,
)
from tilewright_lowering.patterns.addressing import SHARED_SYMBOL, GlobalMemory
from tilewright_lowering.patterns.barriers import arrivals, fences, mbarriers, slots  # noqa: F401
from tilewright_lowering.patterns.context import ALL_LANES, Context, Threads
from tilewright_lowering.patterns.control import lower_roles
from tilewright_lowering.patterns.emit.integers import Int, Number
from tilewright_lowering.patterns.emit.words import from_words
from tilewright_lowering.patterns.memory import cluster_buffers, flags, loads_stores, reshapes, strided_views  # noqa: F401
from tilewright_lowering.patterns.memory.tcgen05_memory import read_pool_address
from tilewright_lowering.patterns.mma import mma_sync, tcgen05_mma, wgmma  # noqa: F401
from tilewright_lowering.patterns.transfers import copies, copy_loops, cp_async, tma  # noqa: F401
from tilewright_lowering.support import toolkit

_TENSOR_MAP = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}"


@kernel_pass("convert-tile-to-nvgpu")
def convert_tile_to_nvgpu(kernel: Kernel, options: Options) -> None:
    """Lower a scheduled kernel: to NVGPU where one of its ops does the job at no cost, else to NVVM and LLVM."""
    roles = sorted(kernel.roles, key=lambda role: role.first_warp)
    if any(role.first_warp < 0 for role in roles) or not kernel.warps:
        raise error_at(
            kernel.operation.location, "the kernel's warps are not assigned", remedy="run --tile-to-synced first"
        )
    remark_on_slow_paths(kernel)
    with before(kernel.operation, without_callers(kernel.operation.location)):
        module = ir.Operation.create(
            "gpu.module", attributes={"sym_name": TEXT.encode(f"{abi.entry_name(kernel)}_module")}, regions=1
        )
        with ir.InsertionPoint(module.regions[0].blocks.append()):
            ctx = _begin_function(kernel, options)
        with ctx.e.inside(ctx.e.entry):
            _bind_arguments(ctx)
            _number_threads(ctx)
            top = statements(kernel.body)
            last = max((index for index, op in enumerate(top) if op.name == Role.OP_NAME), default=len(top))
            ctx.lower([op for op in top[:last] if op.name != Role.OP_NAME])
            read_pool_address(ctx)
            if abi.starts_early(kernel, options.target):
                nvvm.griddepcontrol(nvvm.GridDepActionKind.wait)
                nvvm.griddepcontrol(nvvm.GridDepActionKind.launch_dependents)
            if roles:
                lower_roles(roles, ctx)
            ctx.lower(top[last + 1 :])
            ctx.e.statement("llvm.return")
    module.attributes["targets"] = ir.ArrayAttr.get([_target(ctx)])
    kernel.operation.erase()
    remove_unused_combiners(module.operation.parent)


def _parameter_types(parameter: Parameter) -> list[str]:
    return ["!llvm.ptr<1>", *["i64"] * (2 * parameter.rank)] if parameter.rank else [f"i{8 * parameter.dtype.itemsize}"]


def _begin_function(kernel: Kernel, options: Options) -> Context:
    external = ir.Attribute.parse("#llvm.linkage<external>")
    llvm.GlobalOp(
        ir.Type.parse("!llvm.array<0 x i8>"), SHARED_SYMBOL, external, addr_space=types.SHARED_SPACE, alignment=1024
    )
    maps = abi.tensor_maps_of(kernel)
    inputs = (
        ["!llvm.ptr"] * len(maps)
        + [t for p in abi.parameters_of(kernel) for t in _parameter_types(p)]
        + ["i64"] * bool(maps)
    )
    signature = ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<void ({', '.join(inputs)})>"))
    argument_attributes = [
        ir.Attribute.parse(_TENSOR_MAP if index < len(maps) else "{}") for index in range(len(inputs))
    ]
    function = llvm.LLVMFuncOp(abi.entry_name(kernel), signature, arg_attrs=ir.ArrayAttr.get(argument_attributes))
    function.attributes["nvvm.kernel"] = ir.UnitAttr.get()
    function.attributes["nvvm.reqntid"] = ir.DenseI32ArrayAttr.get([kernel.warps * WARP_SIZE, 1, 1])
    # `setmaxnreg` needs to know the count at launch. And ptxas, which cannot see dynamic shared memory, would spare
    # registers for a second block that has no room.
    if any(role.registers for role in kernel.roles) or 2 * kernel.shared_bytes > options.target.shared_bytes:
        function.attributes["nvvm.minctasm"] = ir.Attribute.parse("1 : i32")
    if kernel.cluster_size > 1:
        function.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get(list(kernel.cluster))
    arguments = list(function.regions[0].blocks.append(*map(ir.Type.parse, inputs)).arguments)
    ctx = Context(kernel, function.operation, options)
    ctx.tensor_maps = dict(zip(maps, arguments, strict=False))
    ctx.usable_maps = arguments[-1] if maps else None
    return ctx


def _bind_arguments(ctx: Context) -> None:
    e, given = ctx.e, iter(list(ctx.e.entry.arguments)[len(ctx.tensor_maps) :])
    for argument, parameter in zip(ctx.kernel.body.arguments, abi.parameters_of(ctx.kernel), strict=True):
        ctx.lowered[argument] = (
            _tensor(ctx, parameter, given) if parameter.rank else from_words(e, [next(given)], parameter.dtype)
        )


def _tensor(ctx: Context, parameter: Parameter, given: Iterator[ir.Value]) -> GlobalMemory:
    e, itemsize, pointer = ctx.e, parameter.dtype.itemsize, next(given)
    sizes: list[Number] = [Int(e, next(given), 64, 0, MAX_EXTENT) for _ in range(parameter.rank)]
    strides = [Int(e, next(given), 64, -MAX_EXTENT, MAX_EXTENT) * itemsize for _ in range(parameter.rank)]
    sizes = [size if fixed is None else fixed for size, fixed in zip(sizes, parameter.extents, strict=True)]
    if parameter.unit_axis is not None:
        strides[parameter.unit_axis] = itemsize
    return GlobalMemory(e, tuple(sizes), pointer, tuple(strides), itemsize, parameter.aligned)


def _number_threads(ctx: Context) -> None:
    """The warp number goes through a shuffle, which tells `ptxas` that all derived from it is warp-uniform."""
    e, warps = ctx.e, ctx.kernel.warps
    thread = ctx.special("tid.x", 0, warps * WARP_SIZE - 1)
    warp = thread // WARP_SIZE
    if isinstance(warp, Int):
        shared = nvvm.shfl_sync(
            e.i32, e.constant(ALL_LANES), warp.value, e.constant(0), e.constant(31), nvvm.ShflKind.idx
        )
        warp = Int(e, shared, 32, 0, warps - 1)
    ctx.block = ctx.threads = Threads(thread % WARP_SIZE, warp, warps)


def _target(ctx: Context) -> ir.Attribute:
    link = ""
    if ctx.uses_libdevice:
        if (libdevice := toolkit.libdevice_path()) is None:
            raise error_at(
                ctx.kernel.operation.location,
                "libdevice was not found",
                cause="this kernel calls a mathematical function that is defined there",
                remedy=f"{toolkit.INSTALL}, or set CUDA_HOME to a CUDA toolkit",
            )
        link = f", link = [{TEXT.encode(libdevice)}]"
    # MLIR 22 takes a family target for a plain one, and would refuse its `tcgen05` ops. LLVM and ptxas check them.
    verify = ", verifyTarget = false" if ctx.target.is_family else ""
    return ir.Attribute.parse(
        f'#nvvm.target<O = 2, chip = "{ctx.target.name}", features = "+ptx{ctx.target.ptx_version}"{link}{verify}>'
    )
