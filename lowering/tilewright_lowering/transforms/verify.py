"""Checks that IR is well formed, so that no later pass has to."""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.attribute_codecs import INT
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import error_at
from tilewright_dialect.ops.combining import check_allowed_in_combiner
from tilewright_dialect.structure import (
    FORMAT_VERSION,
    MAX_STAGES,
    MAX_UNROLL,
    VERSION_ATTRIBUTE,
    Branch,
    Carrier,
    Combiner,
    Kernel,
    Loop,
    Role,
    ancestors,
    attributes_of,
    blocks_of,
    definer,
    loops_around,
    nested_in,
    values_defined_by,
    walk,
)
from tilewright_dialect.targets import MAX_CLUSTER_BLOCKS, MAX_WARPS, Feature, Target, targets_with
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import slot_of
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import module_pass

_CARRIERS: dict[str, type[Carrier]] = {carrier.OP_NAME: carrier for carrier in (Kernel, Role, Loop, Branch)}
_CONTROL = {Role.OP_NAME, Loop.OP_NAME, Branch.OP_NAME, "scf.while", "scf.condition", "scf.yield", "func.return"}
MAX_PARAMETERS = 64
MAX_DEPTH, MAX_LOOP_DEPTH = 100, 10


@module_pass("tile-verify")
def verify(module: ir.Operation, options: Options) -> None:
    """Check every op, the structure of kernels, roles and slots, and that the target has what they need."""
    _check_version(module)
    for view in module.regions[0].blocks[0]:
        if view.operation.name != Kernel.OP_NAME:
            raise _refuse(view.operation, f"{view.operation.name} stands outside a kernel", "put it in a func.func")
    for combiner in Combiner.all_in(module):
        _check_combiner(combiner, options.target)
    for kernel in Kernel.all_in(module):
        _check_kernel(kernel, options.target)
        operations = nested_in(kernel.body)
        for operation in operations:
            if op := as_tile_op(operation):
                op.check()
                _check_features(op, options.target)
            else:
                _check_control(operation)
        for operation in operations:
            if isinstance(op := as_tile_op(operation), ops.Acquire):
                _check_slot(op)
        _check_slot_accesses(operations)
        _check_roles(kernel)


def _refuse(operation: ir.Operation, summary: str, remedy: str, cause: str = "") -> CompileError:
    return error_at(operation.location, summary, cause=cause, remedy=remedy)


def _check_version(module: ir.Operation) -> None:
    if VERSION_ATTRIBUTE in module.attributes and module.attributes[VERSION_ATTRIBUTE] != INT.encode(FORMAT_VERSION):
        raise _refuse(
            module,
            "this IR is in another format",
            "upgrade Tilewright, or compile the kernel again from its source",
            cause=f"its {VERSION_ATTRIBUTE} is {module.attributes[VERSION_ATTRIBUTE]}; "
            f"this release reads {FORMAT_VERSION}",
        )


def _check_attributes(operation: ir.Operation) -> None:
    codecs = _CARRIERS[operation.name].codecs() if operation.name in _CARRIERS else {}
    for name, attribute in attributes_of(operation).items():
        if not name.startswith("tile."):
            continue
        if name not in codecs:
            remedy = f"use one of: {', '.join(codecs)}" if codecs else "remove it"
            raise _refuse(operation, f"{operation.name} has no attribute '{name}'", remedy)
        try:
            codecs[name].decode(attribute)
        except ValueError:
            remedy = f"make it {codecs[name].description}"
            raise _refuse(operation, f"attribute '{name}' has the wrong form", remedy) from None


def _require(operation: ir.Operation, target: Target, feature: Feature, what: str) -> None:
    if not target.has(feature):
        remedy = f"do without it, or compile for one of {targets_with(feature)}"
        raise _refuse(operation, f"{target.name} does not support {what}", remedy, cause="the hardware lacks it")


def _check_warps(operation: ir.Operation, warps: int, least: int) -> None:
    if not least <= warps <= MAX_WARPS:
        raise _refuse(operation, f"cannot run on {warps} warps", f"use 1 to {MAX_WARPS}", "a block has 1024 threads")


def _check_kernel(kernel: Kernel, target: Target) -> None:
    operation = kernel.operation
    _check_attributes(operation)
    signature = ir.FunctionType(ir.TypeAttr(operation.attributes["function_type"]).value)
    if len(blocks_of(operation)) != 1 or signature.results:
        raise _refuse(operation, "a kernel has one block and no results", "use scf for control, and store results")
    if len(signature.inputs) > MAX_PARAMETERS:
        raise _refuse(
            operation,
            "the kernel has too many arguments",
            f"pass at most {MAX_PARAMETERS}, and a long list of tensors as a tw.TensorList",
        )
    for index, type_ in enumerate(signature.inputs):
        attributes = kernel.argument_attributes(index)
        if "tile.name" in attributes and not isinstance(attributes["tile.name"], ir.StringAttr):
            raise _refuse(operation, f"tile.name of argument {index} is not a string", "put it in quotes")
        flaw = types.flaw_of(type_)
        if flaw or not (types.is_scalar(type_) or (types.is_global(type_) and _has_free_strides(type_))):
            raise _refuse(
                operation,
                f"argument '{kernel.argument_name(index)}' has an unsupported type",
                "pass a scalar, or a memref in space 1 whose strides are ? but for one that may be 1",
                cause=flaw or f"it is {type_}",
            )
    _check_warps(operation, kernel.warps, least=0)
    if len(kernel.cluster) != 3 or min(kernel.cluster) < 1 or math.prod(kernel.cluster) > MAX_CLUSTER_BLOCKS:
        remedy = f"give three positive extents with at most {MAX_CLUSTER_BLOCKS} blocks in all"
        raise _refuse(operation, f"cannot make clusters of {kernel.cluster}", remedy)
    if kernel.cluster_size > 1:
        _require(operation, target, Feature.CLUSTERS, "clusters")


def _check_combiner(combiner: Combiner, target: Target) -> None:
    if len(blocks_of(combiner.operation)) != 1:
        raise _refuse(combiner.operation, "a combiner has one block", "give it a body, with scf.if for control")
    for operation in nested_in(combiner.body):
        if op := as_tile_op(operation):
            op.check()
            _check_features(op, target)
        else:
            _check_control(operation)
        check_allowed_in_combiner(operation)


def _has_free_strides(type_: ir.Type) -> bool:
    layout = ir.MemRefType(type_).layout
    if not isinstance(layout, ir.StridedLayoutAttr):
        return ir.MemRefType(type_).affine_map.is_permutation
    static = [stride for stride in layout.strides if stride != ir.ShapedType.get_dynamic_stride_or_offset()]
    return static in ([], [1])


def _check_features(op: Op, target: Target) -> None:
    _require(op.operation, target, op.needs, op.name)
    if isinstance(op, ops.MatrixMultiply) and types.dtype_of(op.operation.operands[0].type).is_fp8:
        _require(op.operation, target, Feature.FP8, "FP8 dots")
    if isinstance(op, ops.Cast) and any(types.dtype_of(v.type).is_fp8 for v in (op.source, op.result)):
        _require(op.operation, target, Feature.FP8, "FP8 conversions")
    if isinstance(op, ops.Commit | ops.Wait):
        queue = op.queue if isinstance(op, ops.Commit) else op.until
        feature = {"copy": Feature.NONE, "mma": Feature.WGMMA, "tensor": Feature.TENSOR_MEMORY}.get(
            queue.partition("_")[0], Feature.TMA
        )
        _require(op.operation, target, feature, f"{queue} groups")
    if isinstance(op, ops.TmaLoad) and op.multicast:
        _require(op.operation, target, Feature.MULTICAST, "multicast")


def _check_control(operation: ir.Operation) -> None:
    if operation.name not in _CONTROL:
        remedy = "use tile ops, with scf.for, scf.if and scf.while for control"
        raise _refuse(operation, f"{operation.name} is not allowed in a kernel", remedy)
    _check_attributes(operation)
    if len(list(ancestors(operation))) > MAX_DEPTH or len(loops_around(operation)) > MAX_LOOP_DEPTH:
        remedy = f"stay within {MAX_DEPTH} levels, at most {MAX_LOOP_DEPTH} of them loops"
        raise _refuse(operation, "control flow is nested too deeply", remedy)
    for value in values_defined_by(operation):
        if (flaw := types.flaw_of(value.type)) or not (types.is_scalar(value.type) or types.is_tile(value.type)):
            remedy = "carry the scalars that select it, and take the view where it is used"
            raise _refuse(operation, "only scalars and tiles can be carried", remedy, flaw or f"one is {value.type}")
    if operation.name == Loop.OP_NAME:
        loop, step = Loop(operation), defining_op(operation.operands[2])
        is_backward = isinstance(step, ops.Constant) and step.number <= 0
        if str(loop.body.arguments[0].type) != INT64.mlir or is_backward or "unsignedCmp" in operation.attributes:
            raise _refuse(operation, "a loop counts upwards in i64", "give it signed i64 bounds and a positive step")
        if not 0 <= loop.stages <= MAX_STAGES:
            raise _refuse(operation, f"a loop cannot have {loop.stages} stages", f"use 1 to {MAX_STAGES}")
        if not 0 <= loop.unroll <= MAX_UNROLL:
            raise _refuse(operation, f"a loop cannot be unrolled {loop.unroll} times", f"use 1 to {MAX_UNROLL}")
    if operation.name == Role.OP_NAME:
        if len(blocks_of(operation)) != 1 or len(operation.results) or Role.around(operation):
            raise _refuse(
                operation, "a role has one block and no results, and is in no other", "hand data over in a ring"
            )
        _check_warps(operation, Role(operation).warps, least=1)


def _check_slot(acquire: ops.Acquire) -> None:
    releases = [user for user in users(acquire.result) if isinstance(user, ops.Release)]
    if len(releases) != 1 or releases[0].operation.block != acquire.operation.block:
        raise acquire.error(
            "this slot is not released exactly once",
            cause=f"it has {len(releases)} releases" if len(releases) != 1 else "its release is in another block",
            remedy=f"end it with one tile.release in the block of its {acquire.name}",
        )


def _check_slot_accesses(operations: list[ir.Operation]) -> None:
    released: set[ir.Value] = set()
    for op in filter(None, map(as_tile_op, operations)):
        if isinstance(op, ops.Release):
            released.add(op.slot)
        elif any(slot_of(use.view) in released for use in op.memory_uses()):
            raise op.error(
                "this slot has already been released",
                cause="the other side may be using it",
                remedy="move the access inside the `with` that holds the slot",
            )


def _check_roles(kernel: Kernel) -> None:
    roles = kernel.roles
    for role in roles:
        if role.operation.block != roles[0].operation.block:
            raise _refuse(
                role.operation,
                "the roles of a kernel must stand side by side",
                "move the loops and conditions that differ inside the roles",
                cause="this one is under other control flow than the first",
            )
        for operation in walk(role.body):
            for value in operation.operands:
                if types.is_tile(value.type) and Role.around(definer(value)) is None:
                    raise _refuse(
                        operation,
                        "a role uses a tile from outside it",
                        "make the tile inside the role, or pass it through shared memory",
                        cause="a tile lives in the registers of the warps that made it",
                    )
