"""What the probes of a profiled launch recorded: for each role of a few blocks, when each of its phases began."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tilewright_lowering.profiling.records import END, START, Phase, Probes, Word


@dataclass(frozen=True)
class Track:
    """One role of one block. Cycles are counted from the start of the block's first role."""

    role: int
    phases: NDArray[np.int64]  # by their numbers, in the order in which they ran
    edges: NDArray[np.int64]  # when each began, and when the last ended
    end: int  # of the role, which is later than the last edge if its records ran out

    @property
    def scale(self) -> float:
        """From what was recorded to the whole of the role's run."""
        return self.end / self.edges[-1] if self.edges[-1] else 1.0

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Each phase's number, first cycle and length."""
        return zip(self.phases.tolist(), self.edges.tolist(), np.diff(self.edges).tolist(), strict=False)


class Block(NamedTuple):
    number: int  # in the grid, with x running fastest
    start: int  # nanoseconds after the first sampled block
    tracks: list[Track]


class Share(NamedTuple):
    """The time of one role in the phases that have one name and place."""

    phase: Phase
    fraction: float
    runs: float  # in each block
    cycles: float  # of each run


@dataclass(frozen=True)
class Timeline:
    probes: Probes
    blocks: list[Block]
    cycles: int  # these two are summed over all tracks, and give the speed of the clock
    nanoseconds: int

    @classmethod
    def decode(cls, probes: Probes, step: int, words: NDArray[np.int32]) -> Self:
        """`words` is the buffer of records after a launch that sampled one block in `step`."""
        table, blocks, cycles, nanoseconds = words.reshape(probes.shape), [], 0, 0
        for slot in np.flatnonzero(table[0, :, 0, Word.MARK] == START).tolist():
            runs = [_until_end(table[:, slot, role]) for role in range(len(probes.roles))]
            origin = min((run[0] for run in runs), key=lambda first: _since(runs[0][0], first, Word.CLOCK))
            tracks = [_track(role, run, origin, len(run) == len(table)) for role, run in enumerate(runs)]
            blocks.append(Block(slot * step, _since(table[0, 0, 0], origin, Word.TIMER), tracks))
            cycles += sum(
                track.end - _since(origin, run[0], Word.CLOCK) for track, run in zip(tracks, runs, strict=True)
            )
            nanoseconds += sum(_since(run[0], run[-1], Word.TIMER) for run in runs)
        first = min(block.start for block in blocks)
        return cls(probes, [block._replace(start=block.start - first) for block in blocks], cycles, nanoseconds)

    @property
    def tracks(self) -> list[Track]:
        return [track for block in self.blocks for track in block.tracks]

    @property
    def is_cut_short(self) -> bool:
        return any(track.end > track.edges[-1] for track in self.tracks)

    def some_blocks(self, most: int) -> Sequence[Block]:
        """Spread evenly over the grid."""
        return self.blocks[:: -(-len(self.blocks) // most)]

    def runs(self) -> NDArray[np.float64]:
        """How often each phase runs in the mean block."""
        count = len(self.probes.phases)
        runs = [np.bincount(track.phases, minlength=count) * track.scale for track in self.tracks]
        return np.sum(runs, axis=0) / len(self.blocks)

    def shares(self, role: int) -> list[Share]:
        """The largest first. Unrolled code has many phases alike, which are counted as one."""
        phases, tracks = self.probes.phases, [block.tracks[role] for block in self.blocks]
        times = np.sum([np.bincount(t.phases, np.diff(t.edges), len(phases)) * t.scale for t in tracks], axis=0)
        runs, alike = self.runs(), defaultdict(list)
        for number in np.unique(np.concatenate([track.phases for track in tracks])).tolist():
            alike[phases[number].name, phases[number].place].append(number)
        shares = []
        for numbers in alike.values():
            time, count = float(times[numbers].sum()), float(sum(runs[n] for n in numbers if not phases[n].resumes))
            shares.append(
                Share(phases[numbers[0]], time / max(float(times.sum()), 1), count, time / len(tracks) / count)
            )
        return sorted(shares, key=lambda share: -share.fraction)


def _until_end(records: NDArray[np.int32]) -> NDArray[np.int32]:
    """What follows the first end is left from an earlier run."""
    return records[: int(np.argmax(records[:, Word.MARK] == END)) + 1]


def _since(earlier: NDArray[np.int32], later: NDArray[np.int32], word: Word) -> int:
    """Both counters wrap at 32 bits."""
    return (int(later[word]) - int(earlier[word]) + (1 << 31)) % (1 << 32) - (1 << 31)


def _track(role: int, run: NDArray[np.int32], origin: NDArray[np.int32], is_full: bool) -> Track:
    steps = np.diff(run[:, Word.CLOCK].astype(np.uint32)).astype(np.int64)  # so that they wrap as the clock does
    edges, phases = _since(origin, run[0], Word.CLOCK) + np.cumsum(steps), run[1:-1, Word.MARK].astype(np.int64)
    end = int(edges[-1])
    return Track(role, phases[:-1], edges[:-1], end) if is_full else Track(role, phases, edges, end)
