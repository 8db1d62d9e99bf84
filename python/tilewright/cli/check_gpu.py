"""`tilewright check --gpu`: the launch that the simulator would run, on the card."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.lib.array_utils import byte_bounds

from tilewright.cli.check_arguments import buffers
from tilewright.runtime import driver
from tilewright.runtime.driver_errors import is_fault, remedy_for
from tilewright.sim import Finding, SimulationError, TensorMap
from tilewright.sim.instructions.program import load
from tilewright.sim.machine.configuration import Extents, Launch, argument_bytes
from tilewright.sim.machine.tensor_map import ENCODING

# The driver numbers bfloat16 and float64 differently from `tensormap.replace`.
_DRIVER_TYPES = {9: 8, 10: 9}


def compare_runs(
    sources: list[tuple[str, str]], repeat: int, args: Sequence[Any], launch: dict[str, Any]
) -> tuple[Finding, ...]:
    """Runs each (name, PTX) from the same inputs, and leaves the first run's results in `args`."""
    arrays = buffers(args)
    inputs = {position: array.copy() for position, array in arrays.items()}
    firsts: list[dict[int, Any]] = []
    findings = []
    for name, ptx in sources:
        differing = []
        for run in range(repeat):
            _restore(arrays, inputs)
            run_on_gpu(ptx, args=args, **launch)
            if not run:
                firsts.append({position: array.copy() for position, array in arrays.items()})
            elif difference := _difference(firsts[-1], arrays):
                differing.append(f"in run {run + 1}, {difference}")
        if differing:
            message = f"{len(differing)} of {repeat} runs of {name} differ from its first: {differing[0]}"
            findings.append(Finding("nondeterminism", message))
    if len(sources) == 2 and (difference := _difference(*firsts)):
        findings.append(Finding("mismatch", f"{sources[0][0]} and {sources[1][0]} disagree: {difference}"))
    _restore(arrays, firsts[0])
    return tuple(findings)


def _restore(arrays: dict[int, Any], saved: dict[int, Any]) -> None:
    for position, array in arrays.items():
        array[...] = saved[position]


def _difference(first: dict[int, Any], second: dict[int, Any]) -> str | None:
    for position, array in first.items():
        a, b = (np.frombuffer(x.tobytes(), np.uint8).reshape(-1, x.itemsize) for x in (array, second[position]))
        if len(changed := np.flatnonzero((a != b).any(axis=1))):
            at = changed[0]
            values = f"{array.flat[at]} against {second[position].flat[at]}"
            return f"{len(changed)} elements of argument {position} differ, from element {at} ({values})"
    return None


def run_on_gpu(
    ptx: str,
    *,
    grid: Extents,
    block: Extents,
    args: Sequence[Any],
    shared: int = 0,
    cluster: Extents = 1,
    kernel: str | None = None,
) -> None:
    """As `tilewright.sim.run`: the arrays are copied to the first GPU and back."""
    launch = Launch(load(ptx, kernel), grid, block, cluster, shared, seed=0)
    launch.bind(args)
    if failure := driver.start_failure():
        raise SimulationError(f"--gpu found no GPU; leave it out to check the file on the CPU. The cause: {failure}")
    with ExitStack() as cleanup:
        driver.device(0).within(_run, cleanup, ptx, launch, args)


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise SimulationError(f"{function.__name__} failed with {status.name}. {_remedy(status.name)}")
    return results[0] if results else None


def _remedy(status: str) -> str:
    if is_fault(status) or status == "CUDA_ERROR_INVALID_PTX":
        return "Check that the file assembles for this card, and run without --gpu to look for the fault"
    return remedy_for(status)


def _run(cleanup: ExitStack, ptx: str, launch: Launch, args: Sequence[Any]) -> None:
    within = driver.device(0).within
    module = _call(cu.cuModuleLoadData, ptx.encode("ascii", "replace") + b"\0")
    cleanup.callback(within, cu.cuModuleUnload, module)
    function = _call(cu.cuModuleGetFunction, module, launch.program.kernel.name.encode())
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _call(cu.cuFuncSetAttribute, function, limit, launch.dynamic_shared)

    addresses, mirrors = dict[str, int](), []
    for buffer in launch.memory.buffers.values():
        pointer = _call(cu.cuMemAlloc, len(buffer.data) + 16)
        cleanup.callback(within, cu.cuMemFree, pointer)
        start = int(pointer) + buffer.start % 16
        _call(cu.cuMemcpyHtoD, start, buffer.start, len(buffer.data))
        addresses |= {extent.name: start + extent.origin for extent in buffer.extents}
        mirrors += [(buffer.start, start, len(buffer.data))] * buffer.is_writable

    values = []
    for position, (symbol, arg) in enumerate(zip(launch.program.parameters, args, strict=True)):
        raw = argument_bytes(position, symbol, arg, addresses.get(f"argument {position}", 0))
        values.append(_encode_map(raw, arg.array) if isinstance(arg, TensorMap) else raw)
    parameters = driver.ParameterBlock(values)
    _call(cu.cuLaunchKernelEx, _configuration(launch), function, parameters.address, 0)
    _call(cu.cuCtxSynchronize)
    for mirror in mirrors:
        _call(cu.cuMemcpyDtoH, *mirror)


def _configuration(launch: Launch) -> Any:
    configuration = cu.CUlaunchConfig()
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = launch.grid
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = launch.block
    configuration.sharedMemBytes = launch.dynamic_shared
    if launch.blocks_per_cluster > 1:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape = attribute.value.clusterDim
        shape.x, shape.y, shape.z = launch.cluster
        configuration.attrs, configuration.numAttrs = [attribute], 1
    return configuration


def _encode_map(raw: bytes, array: np.ndarray) -> bytes:
    """Translates the simulator's encoding of a tensor map into the driver's."""
    fields = np.frombuffer(raw, ENCODING)[0]
    rank, kind = int(fields["rank"]) + 1, int(fields["elemtype"])
    encoded = _call(
        cu.cuTensorMapEncodeTiled,
        cu.CUtensorMapDataType(_DRIVER_TYPES.get(kind, kind)),
        rank,
        int(fields["global_address"]),
        *([cu.cuuint64_t(n) for n in fields[name].tolist()] for name in ("global_dim", "global_stride")),
        *([cu.cuuint32_t(n) for n in fields[name].tolist()] for name in ("box_dim", "element_stride")),
        cu.CUtensorMapInterleave(0),
        cu.CUtensorMapSwizzle(int(fields["swizzle_mode"])),
        cu.CUtensorMapL2promotion(0),
        cu.CUtensorMapFloatOOBfill(int(fields["fill_mode"])),
    )
    low, high = byte_bounds(array)
    return driver.map_bytes(encoded, high - low)
