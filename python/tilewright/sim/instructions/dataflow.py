"""What follows from the way that values move through a kernel's registers."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from tilewright.sim.instructions.decoder import Decoder
from tilewright.sim.machine.state import Segment

_JUMPS = ("bra", "brx.idx", "call", "ret", "exit", "trap")
_LOADS, _STORES = ("ld", "ldmatrix", "atom"), ("st", "stmatrix", "st.async", "atom", "red")
_ON_CHIP = -1  # stands for all of shared and local memory, as if they were one register


class Dependences:
    """Which registers a register's value may come from, wherever in the kernel it is set."""

    def __init__(self, decoders: list[Decoder]) -> None:
        self._sources: dict[int, list[list[int]]] = defaultdict(list)
        for decoder in decoders:
            reads, writes = decoder.site.reads, decoder.site.writes
            if decoder.space not in ("global", "param", "const"):
                reads = [*reads, _ON_CHIP] if decoder.name in _LOADS else reads
                writes = [*writes, _ON_CHIP] if decoder.name in _STORES else writes
            for slot in writes:
                self._sources[slot].append(reads)

    def behind(self, slots: Iterable[int]) -> set[int]:
        found = set(slots)
        pending = list(found)
        while pending:
            for reads in self._sources.get(pending.pop(), ()):
                pending += set(reads) - found
                found.update(reads)
        return found - {_ON_CHIP}


def activate_polls(decoders: list[Decoder]) -> list[int]:
    """Finds the reads that a loop may spin on. If there are any, returns the registers that steer the loops."""
    if not any(decoder.poll for decoder in decoders):
        return []
    looping = _in_loops(decoders)
    if not any(decoder.poll for decoder in looping):
        return []
    dependences = Dependences(decoders)
    steering = dependences.behind(slot for each in decoders if each.name in _JUMPS for slot in each.site.reads)
    polls = [each for each in decoders if each.poll and not steering.isdisjoint(each.site.writes)]
    active = [each for each in polls if each in looping]
    if any(each.poll.is_counter for each in active if each.poll):  # a tile scheduler draws once before its loop
        active += [each for each in polls if each.poll and each.poll.is_counter]
    for decoder in active:
        assert decoder.poll
        decoder.poll.is_active = decoder.ends_segment = True
    if not active:
        return []
    return sorted(dependences.behind(slot for each in looping if not each.is_pure for slot in each.site.reads))


def _in_loops(decoders: list[Decoder]) -> set[Decoder]:
    """Those between a backward jump and its target, which every cycle's instructions are."""
    edges = [0] * (len(decoders) + 1)
    for position, decoder in enumerate(decoders):
        for target in decoder.targets:
            if target <= position:
                edges[target] += 1
                edges[position + 1] -= 1
    return {decoder for decoder, depth in zip(decoders, accumulate(edges), strict=False) if depth}


def find_last_uses(segments: list[Segment]) -> None:
    """Fills in each segment's `dying`, by liveness analysis."""
    live_in: list[set[int]] = [set() for _ in segments]

    def live_out(segment: Segment) -> set[int]:
        return set[int]().union(*(live_in[successor] for successor in segment.successors))

    has_changed = True
    while has_changed:
        has_changed = False
        for number, segment in reversed(list(enumerate(segments))):
            live = live_out(segment).difference(segment.outputs) | segment.inputs
            if len(live) > len(live_in[number]):
                live_in[number], has_changed = live, True
    for segment in segments:
        needed, dying = live_out(segment), []
        for site in reversed(segment.sites):
            dying.append([slot for slot in (*site.reads, *site.writes) if slot not in needed])
            needed.update(dying[-1])
        segment.dying = dying[::-1]
