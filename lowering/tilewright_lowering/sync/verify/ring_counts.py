"""Whether every role goes round a ring the same number of times."""

import math
from collections import Counter
from collections.abc import Hashable
from itertools import combinations

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Loop, blocks_of
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.sync.model.naming import Names, Path, path_to
from tilewright_lowering.sync.model.rings import RingUse, Side
from tilewright_lowering.sync.verify.execution_counts import execution_count
from tilewright_lowering.sync.verify.samples import Known, Sample, UndecidedError

_SIZES = (1000, 1024, 77, 1)


def check_counts(use: RingUse, names: Names, seeks_witness: bool = True) -> bool:
    """Whether the counts are proved equal.

    Raises if two sides differ for inputs that both read; sides that read different inputs may yet agree. The answer
    itself needs no search for such inputs, since a count that reads any is proved only by its shape.
    """
    if not use.puts or not use.takes:
        raise use.acquires[0].error(
            f"{use.name} is only {'put to' if use.puts else 'taken from'}",
            cause="this would wait forever for the other side",
            remedy=f"add a role with `with ring.{'take' if use.puts else 'put'}()`",
        )
    sizes = _SIZES if seeks_witness else _SIZES[-1:]
    pairs = combinations(use.puts + use.takes, 2)
    verdicts = [_are_alike(names, *pair) or _compare(use, sizes, *pair) for pair in pairs]
    return all(verdicts)


def _are_alike(names: Names, *sides: Side) -> bool:
    return run_equally_often(names, *([acquire.operation for acquire in side.acquires] for side in sides))


def run_equally_often(names: Names, first: list[ir.Operation], second: list[ir.Operation]) -> bool:
    """Whether that is proved by the loops and conditions around two sets of ops."""
    has_one_shape = Counter(map(names.control, first)) == Counter(map(names.control, second))
    return has_one_shape or execution_count(first, names) == execution_count(second, names)


def is_level_at_meetings(use: RingUse, names: Names) -> bool:
    """Whether every slot that is put before the roles meet is also taken before that."""

    def shape(side: Side) -> Counter[Hashable]:
        own, meetings, found = {acquire.operation for acquire in side.acquires}, 0, Counter[Hashable]()
        for op in tile_ops(side.role.body):
            meetings += isinstance(op, ops.Rendezvous)
            if op.operation in own:
                found[meetings, names.control(op.operation)] += 1
        return found

    return all(any(shape(put) == shape(take) for take in use.takes) for put in use.puts)


def _count(path: Path, sample: Sample, known: Known) -> int:
    sample.spend()
    if not path:
        return 1
    (operation, block), rest = path[0], path[1:]
    if operation.name == Branch.OP_NAME:
        is_taken = bool(sample.value(operation.operands[0], known)) == (block == blocks_of(operation)[0])
        return _count(rest, sample, known) if is_taken else 0
    if operation.name != Loop.OP_NAME:
        raise UndecidedError
    trips = sample.trips(operation, known)
    return sum(_count(rest, sample, {**known, block.arguments[0]: i}) for i in trips) if rest else len(trips)


def _compare(use: RingUse, sizes: tuple[int, ...], *sides: Side) -> bool:
    """Whether the counts are equal for certain."""
    too_large = math.inf
    for size in (size for size in sizes if size < too_large):
        samples = [Sample(size) for _ in sides]
        try:
            totals = [
                sum(_count(path_to(acquire.operation), sample, {}) for acquire in side.acquires)
                for side, sample in zip(sides, samples, strict=True)
            ]
        except UndecidedError:
            too_large = size if any(sample.is_spent for sample in samples) else too_large
            continue
        if samples[0].inputs != samples[1].inputs:
            return False
        if totals[0] != totals[1]:
            first_of_the_busier = sides[totals[0] < totals[1]].acquires[0]
            raise first_of_the_busier.error(
                f"the roles do not use {use.name} equally often",
                cause=f"{samples[0]}{', but '.join(map(_describe, sides, totals))}",
                remedy="use the same bounds and conditions on both sides; tw.cdiv also covers a last, partial tile",
            )
        if not samples[0].inputs:
            return True
    return False


def _describe(side: Side, total: int) -> str:
    acquire = side.acquires[0]
    verb = "puts" if isinstance(acquire, ops.Put) else "takes"
    line = source_lines(acquire.operation.location)[0].line
    loops = [operation for operation, _ in path_to(acquire.operation) if operation.name == Loop.OP_NAME]
    within = f" (in the loop on line {source_lines(loops[-1].location)[0].line})" if loops else ""
    return f"line {line} {verb} {total} slot{'s' * (total != 1)}{within}"
