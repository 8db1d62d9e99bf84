"""The passes in order, and the ways to run them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from mlir import ir
from mlir.dialects import gpu
from mlir.passmanager import PassManager

from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import WARP_SIZE
from tilewright_lowering import abi, convert, remarks  # noqa: F401
from tilewright_lowering.economies import fit
from tilewright_lowering.explain import explain, list_remarks
from tilewright_lowering.interface import STAGES, Compiled, Options
from tilewright_lowering.internal_errors import reporting_faults, surviving_llvm
from tilewright_lowering.parsing import parse
from tilewright_lowering.passes import PASSES
from tilewright_lowering.profiling.insert_probes import insert_probes
from tilewright_lowering.profiling.records import Probes

# Importing a module registers its pass.
from tilewright_lowering.scheduler import peeling, ping_pong, schedule_mma  # noqa: F401
from tilewright_lowering.sync.infer import infer_sync  # noqa: F401
from tilewright_lowering.sync.verify import verify_sync  # noqa: F401
from tilewright_lowering.transforms import verify as verify_structure  # noqa: F401
from tilewright_lowering.transforms.combining import distribute_combiners, expand_sorts  # noqa: F401
from tilewright_lowering.transforms.layouts import assign_layouts, assign_swizzles, insert_scratch_buffers  # noqa: F401
from tilewright_lowering.transforms.memory import (  # noqa: F401
    allocate,
    bypass_registers,
    cluster_loads,
    select_transfers,
    stage_stores,
)
from tilewright_lowering.transforms.mma import (  # noqa: F401
    expand_scaled_dots,
    join_stages,
    select_2cta_mma,
    select_mma,
    select_packed_dots,
    select_tensor_mma,
    slice_dots,
    subtile_dots,
    subtile_epilogues,
    swap_operands,
)
from tilewright_lowering.transforms.pipelining import deepen_rings, pipeline_loops, prefetch_indices  # noqa: F401
from tilewright_lowering.transforms.simplify import (  # noqa: F401
    approximate_math,
    canonicalize,
    check_promises,
    drop_unit_axes,
    flatten_views,
    fuse_multiply_add,
    guard_masks,
    keep_waits,
    merge_arguments,
    merge_guards,
)
from tilewright_lowering.transforms.warp_specialization import (  # noqa: F401
    assign_warps,
    close_rings,
    specialize_chains,
    specialize_mma_warp,
    specialize_store_warp,
    split_roles,
)

__all__ = ["PIPELINES", "compile_module", "compile_with_probes", "ir_at", "parse"]

_TO_PTX = "gpu-module-to-binary{format=isa}"
_STEPS: dict[str, tuple[str, ...]] = {
    "tile": ("tile-verify",),
    "scheduled": (
        "tile-check-promises",
        "tile-select-packed-dots",
        "tile-merge-arguments",
        "tile-drop-unit-axes",
        "tile-flatten-views",
        "tile-canonicalize",
        "tile-guard-masks",
        "tile-fuse-multiply-add",
        "tile-approximate-math",
        "tile-keep-waits",
        "tile-close-rings",
        "tile-swap-operands",
        "tile-assign-layouts",
        "tile-pipeline-loops",
        "tile-split-roles",
        "tile-specialize-chains",
        "tile-assign-layouts",
        "tile-join-stages",
        "tile-bypass-registers",
        "tile-slice-dots",
        "tile-assign-swizzles",
        "tile-select-tensor-mma",
        "tile-specialize-mma-warp",
        "tile-select-2cta-mma",
        "tile-expand-scaled-dots",
        "tile-subtile-dots",
        "tile-subtile-epilogues",
        "tile-select-mma",
        "tile-specialize-store-warp",
        "tile-stage-stores",
        "tile-select-transfers",
        "tile-assign-layouts",
        "tile-prefetch-indices",
        "tile-cluster-loads",
        "tile-distribute-combiners",
        "tile-expand-sorts",
        "tile-insert-scratch-buffers",
        "tile-canonicalize",
        "tile-merge-guards",
        "tile-deepen-rings",
        "tile-schedule-mma",
        "tile-allocate",
        "tile-assign-warps",
    ),
    "synced": ("tile-infer-sync", "tile-ping-pong", "tile-verify-sync"),
    "nvgpu": ("tile-peel-loops", "convert-tile-to-nvgpu"),
    "nvvm": ("convert-nvgpu-to-nvvm",),
    "ptx": (
        "convert-scf-to-cf",
        "convert-nvvm-to-llvm",
        "convert-arith-to-llvm",
        "convert-cf-to-llvm",
        "reconcile-unrealized-casts",
        "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}",
        _TO_PTX,
    ),
}
_FILE_DIRECTIVE = re.compile(r"^\s*\.file\s.*$", re.MULTILINE)

# For each stage, all the passes that lead to it from front-end IR.
PIPELINES = dict(zip(STAGES, accumulate(_STEPS[stage] for stage in STAGES), strict=True))


def in_stretches(names: Sequence[str]) -> list[tuple[Sequence[str], bool]]:
    """`names` cut around the whole schedule, if they hold it. That stretch is marked: it is to be run by `fit`."""
    schedule = _STEPS["scheduled"]
    for start in range(len(names)):
        if tuple(names[start : start + len(schedule)]) == schedule:
            return [(names[:start], False), (schedule, True), (names[start + len(schedule) :], False)]
    return [(names, False)]


def run_passes(module: ir.Module, names: Sequence[str], options: Options) -> None:
    for stretch, is_schedule in in_stretches(names):
        run = partial(_run_each, module, stretch, options)
        if is_schedule:
            fit(module, run)
        else:
            run()


def _run_each(module: ir.Module, names: Sequence[str], options: Options) -> None:
    for name in names:
        with module.context, reporting_faults(_first_location(module), f"pass '{name}'"):
            manager = PassManager("builtin.module")
            manager.enable_verifier(name in PASSES)
            if name in PASSES:
                PASSES[name].add_to(manager, options)
            else:
                manager.add(name)
            if name == _TO_PTX:
                surviving_llvm(partial(manager.run, module.operation))
            else:
                manager.run(module.operation)


def _first_location(module: ir.Module) -> ir.Location:
    return next(iter(module.body), module.operation).location


def compile_with_probes(module: ir.Module, options: Options, is_coarse: bool) -> tuple[Compiled, Probes]:
    """As `compile_module`, with `tile-insert-probes`."""
    found: list[Probes] = []
    return compile_module(module, options, lambda kernel: found.append(insert_probes(kernel, is_coarse))), found[0]


def compile_module(
    module: ir.Module, options: Options, once_synced: Callable[[Kernel], None] | None = None
) -> Compiled:
    """Lowers, in place, a module that holds one kernel."""
    run_passes(module, _STEPS["tile"], options)
    if (count := len(Kernel.all_in(module.operation))) != 1:
        cause = f"it has {count} func.func ops"
        remedy = "compile each alone" if count else "give the IR that `tilewright compile --emit tile` writes"
        raise error_at(module.operation.location, "the IR must hold one kernel", cause=cause, remedy=remedy)
    with remarks.collected() as found, reporting_faults(_first_location(module), "the lowering"):
        compiled = _lower(module, options, once_synced)
    return replace(compiled, explanation=compiled.explanation + list_remarks(found))


def _lower(module: ir.Module, options: Options, once_synced: Callable[[Kernel], None] | None) -> Compiled:
    run_passes(module, _STEPS["scheduled"] + _STEPS["synced"], options)
    with module.context, module.operation.location:
        [kernel] = Kernel.all_in(module.operation)
        if once_synced:
            once_synced(kernel)
        compiled = partial(
            Compiled,
            entry=abi.entry_name(kernel),
            parameters=abi.parameters_of(kernel),
            tensor_maps=abi.tensor_maps_of(kernel),
            threads=kernel.warps * WARP_SIZE,
            shared_bytes=kernel.shared_bytes,
            cluster=kernel.cluster,
            persistent=kernel.persistent,
            pdl=abi.starts_early(kernel, options.target),
            cooperative=abi.is_cooperative(kernel),
            explanation=explain(kernel, options.target),
        )
    run_passes(module, _STEPS["nvgpu"] + _STEPS["nvvm"] + _STEPS["ptx"], options)
    ptx = gpu.ObjectAttr(module.body.operations[0].attributes["objects"][0]).object.decode().rstrip("\0")
    return compiled(ptx=_FILE_DIRECTIVE.sub(_without_quotes, ptx))


def _without_quotes(directive: re.Match[str]) -> str:
    """`ptxas` takes an escaped quote in a file's name for its end."""
    return re.sub(r"\\.", lambda escape: r"\042" if escape[0] == r"\"" else escape[0], directive[0])


def ir_at(text: str, options: Options, stage: str, name: str = "<ir>") -> str:
    """What front-end IR has become by `stage`."""
    module = parse(text, name)
    if stage == "ptx":
        return compile_module(module, options).ptx
    run_passes(module, PIPELINES[stage], options)
    return str(module)
