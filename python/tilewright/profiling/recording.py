"""Makes one launch with probes in the kernel, and reads what they recorded."""

import functools
import math
from dataclasses import replace

import numpy as np

from tilewright.jit import compiler
from tilewright.profiling.limits import MOST_OVERHEAD, Card, Measurement
from tilewright.profiling.report import Profile
from tilewright.runtime import devices
from tilewright.runtime.arrays.arguments import Argument, Array, Scalar
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.launch.calls import Call
from tilewright.runtime.options import Triple
from tilewright.runtime.program import Program
from tilewright.runtime.timeline import Timeline
from tilewright_lowering.interface import Options
from tilewright_lowering.profiling.records import SAMPLED_BLOCKS, Probes


def can_profile(call: Call, stream: int | None) -> bool:
    """A launch into a CUDA graph does not run now, and an empty kernel has no role."""
    if call.device >= 0:
        from tilewright.runtime import driver

        if driver.Queue(driver.device(call.device), devices.chosen_stream(call.device, stream)).is_capturing():
            return False
    return bool(with_probes(call.program, _options_for(call), False)[1].roles)


def _options_for(call: Call) -> Options:
    return Options(call.program.target, check_hints=call.device < 0, wait_timeout=call.program.is_debug)


def sampling_step(grid: Triple) -> int:
    """It shares no factor with the grid's width, or the sample would come from only a few columns."""
    step = -(-math.prod(grid) // SAMPLED_BLOCKS)
    while math.gcd(step, grid[0]) > 1:
        step += 1
    return step


def profiled_launch(call: Call, grid: Triple, stream: int | None, is_persistent: bool) -> Profile:
    """Has the effect of `call.launch`. If the probes slow a kernel too much, it gets fewer."""
    if call.device < 0:
        probed = _ProbedCall(call, grid, is_coarse=False)
        probed.into(probed.host_records).launch(grid, stream, is_persistent)
        return Profile(call.program, probed.timeline(), None)
    timeline, measurement = _measured(call, grid, stream, is_coarse=False)
    if measurement.overhead > MOST_OVERHEAD and any(phase.mmas for phase in timeline.probes.phases):
        coarse = _measured(call, grid, stream, is_coarse=True)
        timeline, measurement = min((timeline, measurement), coarse, key=lambda run: run[1].overhead)
    call.launch(grid, stream, is_persistent)
    return Profile(call.program, timeline, measurement)


@functools.lru_cache(maxsize=64)
def with_probes(program: Program, options: Options, is_coarse: bool) -> tuple[Program, Probes]:
    """Its parameters are those of `program`, and then the probes' two."""
    compiled, probes = compiler.lower_with_probes(program.ir_at("tile"), options, is_coarse)
    own = program.compiled.parameters
    compiled = replace(compiled, parameters=own + compiled.parameters[len(own) :])
    return replace(program, compiled=compiled, saved=None, checked=None), probes


class _ProbedCall:
    def __init__(self, call: Call, grid: Triple, is_coarse: bool) -> None:
        self._program, self._probes = with_probes(call.program, _options_for(call), is_coarse)
        self._call, self._step = call, sampling_step(grid)
        self.words = np.zeros(math.prod(self._probes.shape), np.int32)
        self.host_records = describe_array("the records", self.words)

    def into(self, records: Array) -> Call:
        *_, buffer, step = self._program.compiled.parameters
        arguments = {**self._call.arguments, buffer.name: records, step.name: Scalar(self._step)}
        return Call(self._program, arguments, self._call.device)

    def timeline(self) -> Timeline:
        return Timeline.decode(self._probes, self._step, self.words)


def _measured(call: Call, grid: Triple, stream: int | None, is_coarse: bool) -> tuple[Timeline, Measurement]:
    """Times the kernel with and without probes, and leaves its arguments as they were."""
    from tilewright.runtime import driver
    from tilewright.tuning import timing

    gpu, handle = driver.device(call.device), devices.chosen_stream(call.device, stream)
    probed, queue = _ProbedCall(call, grid, is_coarse), driver.Queue(gpu, handle)

    def compare() -> list[float]:
        with driver.memory(size := probed.words.nbytes) as address:
            queue.clear(address, size)
            calls = call, probed.into(probed.host_records._replace(address=address, device=call.device))
            launches = [functools.partial(each.packed().run, grid, handle) for each in calls]
            times = timing.compare(launches, call.written, call.device, handle, step=lambda: None)
            driver.download(probed.host_records.address, address, size)
            return times

    plain, slowed = queue.within(compare)
    card = Card(gpu.name, gpu.capability, gpu.sm_count, gpu.clock_hertz, gpu.memory_bandwidth)
    sizes = tuple(_distinct_bytes(call.arguments[each.name]) for each in call.program.compiled.parameters)
    return probed.timeline(), Measurement(card, math.prod(grid), sizes, plain, slowed / plain - 1)


def _distinct_bytes(argument: Argument) -> int:
    if not isinstance(argument, Array):
        return 0
    if argument.members:
        return sum(map(_distinct_bytes, argument.parts))
    extents = (extent for extent, stride in zip(argument.shape, argument.strides, strict=True) if stride)
    return math.prod(extents) * argument.dtype.itemsize
