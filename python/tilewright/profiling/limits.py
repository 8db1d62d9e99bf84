"""How near a launch came to the limits of its card, and what held it back."""

from collections import Counter
from typing import NamedTuple

from tilewright.runtime.timeline import Timeline
from tilewright_dialect.targets import Capability

# Dense 16-bit FLOPs of one SM in a cycle. GeForce cards have half of these when they accumulate in float32.
_FLOPS_PER_CYCLE = {
    (8, 0): 2048,
    (8, 6): 1024,
    (8, 7): 2048,
    (8, 9): 1024,
    (9, 0): 4096,
    (10, 0): 8192,
    (10, 3): 8192,
    (12, 0): 1024,
}
MOST_OVERHEAD = 0.05
_NEAR = 0.65  # of a peak, from which that unit is taken to bound the kernel; the best kernels reach 0.7 to 0.9
_SHORTEST_MICROSECONDS = 8.0  # below this, much of a launch's time is its start and its end
_LEAST_NANOSECONDS = 20_000  # to tell the clock's speed by, as some GPUs' timers move in microseconds


class Card(NamedTuple):
    name: str
    capability: Capability
    sm_count: int
    hertz: float  # at most
    bandwidth: float  # bytes a second


class Measurement(NamedTuple):
    card: Card
    blocks: int
    tensor_bytes: tuple[int, ...]  # for each parameter
    microseconds: float  # without probes
    overhead: float


class Rates(NamedTuple):
    hertz: float
    flops: float  # a second, by MMAs
    bytes: float  # a second, each counted once however often it is read
    of_tensor_peak: float | None  # at `hertz`; None for a card whose peak is not known
    of_memory_peak: float


def rates_of(timeline: Timeline, measurement: Measurement) -> Rates:
    """The work is that of the sampled blocks, scaled to the grid. The time is that of the kernel without probes."""
    card, seconds = measurement.card, measurement.microseconds / 1e6
    is_timed = timeline.nanoseconds >= _LEAST_NANOSECONDS
    hertz = 1e9 * timeline.cycles / timeline.nanoseconds if is_timed else card.hertz
    flops = narrow_flops = 0.0
    traffic: Counter[tuple[int, bool]] = Counter()
    for phase, runs in zip(timeline.probes.phases, (timeline.runs() * measurement.blocks).tolist(), strict=True):
        flops += runs * sum(mma.flops for mma in phase.mmas)
        narrow_flops += runs * sum(mma.flops * mma.itemsize / 2 for mma in phase.mmas)
        for each in phase.traffic:
            traffic[each.parameter, each.writes] += runs * each.bytes
    moved = sum(min(size, measurement.tensor_bytes[parameter]) for (parameter, _), size in traffic.items())
    peak = _FLOPS_PER_CYCLE.get(card.capability)
    of_tensor_peak = narrow_flops / (seconds * hertz * card.sm_count * peak) if peak else None
    return Rates(hertz, flops / seconds, moved / seconds, of_tensor_peak, moved / seconds / card.bandwidth)


def verdict(timeline: Timeline, measurement: Measurement) -> str:
    """The rest of a sentence that starts with the kernel's name."""
    rates, card = rates_of(timeline, measurement), measurement.card
    tensor, memory = rates.of_tensor_peak or 0.0, rates.of_memory_peak
    if rates.flops and rates.of_tensor_peak is None:
        reach = f"{rates.flops / 1e12:,.0f} TFLOP/s, and {memory:.0%} of the memory bandwidth of the {card.name}"
    elif tensor > memory:
        clock = f"{rates.hertz / 1e9:.2f} GHz"
        reach = f"{rates.flops / 1e12:,.0f} TFLOP/s, {tensor:.0%} of the peak of the {card.name} at {clock}"
    else:
        reach = f"{rates.bytes / 1e9:,.0f} GB/s, {memory:.0%} of the peak of the {card.name}"
    if max(tensor, memory) >= _NEAR:
        bound = "the tensor cores" if tensor > memory else "memory bandwidth"
    elif measurement.microseconds < _SHORTEST_MICROSECONDS:
        bound = f"the cost of a launch, as it takes only {measurement.microseconds:.1f} us"
    elif measurement.blocks < _NEAR * card.sm_count:
        bound = f"its grid, which fills {measurement.blocks} of {card.sm_count} SMs"
    else:
        bound = _bottleneck(timeline, tensor)
    return f"is bound by {bound}: it reaches {reach}"


def _bottleneck(timeline: Timeline, tensor: float) -> str:
    """What loses most time in the role that makes the MMAs, or else in the widest.

    MMAs would take the fraction `tensor` of the time even at the peak rate, so that much of theirs is not lost.
    """
    probes = timeline.probes
    multiplying = {phase.role for phase in probes.phases if phase.mmas} or range(len(probes.roles))
    role = max(sorted(multiplying), key=lambda role: len(probes.roles[role]))
    if not (shares := timeline.shares(role)):
        return "scalar work, which has no probes"
    totals = {share.phase.cause: 0.0 for share in shares}
    for share in shares:
        totals[share.phase.cause] += share.fraction
    needed = {share.phase.cause: tensor for share in shares if share.phase.activity == "mma"}
    cause = max(totals, key=lambda cause: totals[cause] - needed.get(cause, 0))
    place = next(share.phase.place for share in shares if share.phase.cause == cause)
    return f"{cause} ({totals[cause]:.0%} of the time of {probes.name_of(role)}, most at {place})"
