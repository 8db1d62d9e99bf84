"""Plans a rearrangement in which no element leaves its warp, as shuffles and selects.

In a round, each lane offers one of its values and reads the offer of one lane. A thread then chooses each result
from its own values and those that it has read. A value is one register, or a few that travel together in a word.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.register_layout import Layout, Table
from tilewright_dialect.targets import WARP_SIZE
from tilewright_lowering.analysis.layouts import assigned_layout, is_inside

ANY = -1  # in a table, where nothing depends on the entry
# In instructions, a shuffle counting as two. Beyond this a trip through shared memory is cheaper, barriers and all.
_MOST_FOR_EACH_VALUE, _MOST_BESIDES = 5, 16


class Option(NamedTuple):
    """The threads that take a value: those whose bits are set in both masks."""

    value: int
    lanes: int
    warps: int


@dataclass
class Round:
    """For each lane, the value that it offers and the lane that it reads."""

    offered: Table = field(default_factory=lambda: np.full(WARP_SIZE, ANY))
    read: Table = field(default_factory=lambda: np.full(WARP_SIZE, ANY))

    def takes(self, value: int, readers: Table, holders: Table) -> bool:
        """Adds that `readers` get `value` from `holders`, unless one of those is busy with something else."""
        offered, read = self.offered[holders], self.read[readers]
        if ((offered != ANY) & (offered != value)).any() or ((read != ANY) & (read != holders)).any():
            return False
        self.offered[holders], self.read[readers] = value, holders
        return True

    @property
    def offers(self) -> list[Option]:
        return _options(self.offered[None]) or []


@dataclass(frozen=True)
class Shuffles:
    """Values are numbered through the operands, then through the rounds."""

    together: int  # neighbouring registers in a value
    rounds: list[Round]
    results: list[list[Option]]

    @property
    def cost(self) -> int:
        choices = [*self.results, *(each.offers for each in self.rounds)]
        return 2 * len(self.rounds) + sum(len(options) - 1 for options in choices if options)


def plan_shuffles(op: ops.Rearrangement) -> Shuffles | None:
    """None if an element changes warps, if warps would shuffle differently, or if shared memory is cheaper."""
    if (found := _holders(op)) is None:
        return None
    registers, lanes = found
    counts = [assigned_layout(operand).register_count for operand in op.operation.operands]
    per_word = 4 // types.dtype_of(op.source.type).itemsize
    together = next(n for n in (4, 2, 1) if n == 1 or (n <= per_word and _travel_together(registers, lanes, counts, n)))
    values, lanes = registers[..., ::together] // together, lanes[..., ::together]
    own, most = sum(counts) // together, _MOST_FOR_EACH_VALUE * values.shape[-1] + _MOST_BESIDES
    rounds: list[Round] = []
    results = []
    for index in range(values.shape[-1]):
        chosen = _routed(values[..., index], lanes[..., index], rounds, own)
        if chosen is None or (options := _options(chosen)) is None or 2 * len(rounds) > most:
            return None
        results.append(options)
    plan = Shuffles(together, rounds, results)
    return plan if plan.cost <= most else None


def _holders(op: ops.Rearrangement) -> tuple[Table, Table] | None:
    """By warp, lane and register of the result: the register that has its element, and in which lane of that warp."""
    warps = assigned_layout(op.source).warp_count
    table = (types.layout_of(op.result.type) or Layout.uniform(warps)).table()
    real, threads = is_inside(table, types.shape_of(op.result.type)), np.arange(warps * WARP_SIZE)[:, None]
    registers, lanes, first = np.full(real.shape, ANY), np.full(real.shape, ANY), 0
    for index, operand in enumerate(op.operation.operands):
        layout, wanted = assigned_layout(operand), op.source_coordinates(table, index)
        needed = real & is_inside(wanted, types.shape_of(operand.type))
        register, lane, warp = layout.holder(wanted, threads % WARP_SIZE, threads // WARP_SIZE)
        if (needed & (warp != threads // WARP_SIZE)).any():
            return None
        registers, lanes = np.where(needed, first + register, registers), np.where(needed, lane, lanes)
        first += layout.register_count
    return registers.reshape(warps, WARP_SIZE, -1), lanes.reshape(warps, WARP_SIZE, -1)


def _travel_together(registers: Table, lanes: Table, counts: list[int], n: int) -> bool:
    if any(count % n for count in (*counts, registers.shape[-1])):
        return False
    registers, lanes = registers.reshape(-1, n), lanes.reshape(-1, n)
    is_run = (registers == registers[:, :1] // n * n + np.arange(n)) & (lanes == lanes[:, :1])
    return bool((is_run | (registers == ANY)).all() and ((registers[:, :1] != ANY) | (registers == ANY)).all())


def _routed(values: Table, lanes: Table, rounds: list[Round], own: int) -> Table | None:
    """The value that each thread takes for one result, once `rounds` bring it what other lanes hold."""
    is_remote = (values != ANY) & (lanes != np.arange(WARP_SIZE))
    moves = np.where(is_remote, values * WARP_SIZE + lanes, ANY)
    common = moves.max(axis=0)
    if (is_remote & (moves != common)).any():
        return None
    chosen = values.copy()
    for value in np.unique(common[common != ANY] // WARP_SIZE).tolist():
        readers = np.flatnonzero(common // WARP_SIZE == value)
        move = value, readers, common[readers] % WARP_SIZE
        recent = range(len(rounds) - 1, max(len(rounds) - WARP_SIZE, 0) - 1, -1)
        if (number := next((n for n in recent if rounds[n].takes(*move)), None)) is None:
            number = len(rounds)
            rounds.append(Round())
            rounds[number].takes(*move)
        chosen[is_remote & (values == value)] = own + number
    return chosen


def _options(chosen: Table) -> list[Option] | None:
    """From the value of each warp and lane; None if masks cannot tell them apart."""
    options = []
    for value in np.unique(chosen[chosen != ANY]).tolist():
        lanes, warps = (chosen == value).any(axis=0), (chosen == value).any(axis=1)
        is_other = (chosen != value) & (chosen != ANY)
        if is_other[warps][:, lanes].any():
            return None
        # Threads that take nothing may as well take this, which saves a test.
        warps |= not is_other[:, lanes].any()
        lanes |= not is_other[warps].any()
        options.append(Option(value, mask_of(lanes), mask_of(warps)))
    return options


def mask_of(flags: np.ndarray) -> int:
    """-1 where all are set."""
    return -1 if flags.all() else sum(1 << index for index in np.flatnonzero(flags).tolist())
