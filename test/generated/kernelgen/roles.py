"""Roles, and the rings between them."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from kernelgen import buffers, products, statements, tiles
from kernelgen.draft import Scalar


@dataclass
class Ring:
    name: str
    buffers: dict[str, tuple[tuple[int, ...], str]]
    holds_operands: bool

    def in_slot(self, slot):
        return [buffers.shared_memory(f"{slot}.{name}", *form) for name, form in self.buffers.items()]


def new_ring(d, is_plain=False):
    if holds_operands := is_plain or d.chance(0.45):
        left, right = products.operand_types(d)
        m, n, k = products.sizes(d, left, is_plain)
        forms = {"a": ((m, k), left), "b": ((n, k), right)}
    else:
        forms = {name: (d.shape(), d.dtype()) for name in "ab"[: d.pick(1, 1, 2)]}
    fields = ", ".join(f'"{name}": ({shape}, tw.{dtype})' for name, (shape, dtype) in forms.items())
    d.line(f"{(name := d.name('ring'))} = tw.ring({d.pick(1, 2, 2, 3)}, {{{fields}}})")
    d.uses("ring")
    return Ring(name, forms, holds_operands)


def _put(d, ring, multicasts):
    with d.block(f"with {ring.name}.put() as {(slot := d.name('slot'))}:"), statements.observed(d):
        for buffer in ring.in_slot(slot):
            if multicasts and d.chance(0.9 if buffer.text.endswith("b") else 0.5):
                buffers.copy_into(d, buffer, multicast=True)
            else:
                buffers.fill(d, buffer)
            if d.chance(0.15):
                buffers.write(d, buffer)


def _new_total(d, ring):
    if not ring.holds_operands:
        return None
    ((m, _), dtype), ((n, _), _) = ring.buffers.values()
    return products.new_total(d, (m, n), dtype)


def _take(d, ring, total, stack, is_only_taker):
    stack.enter_context(d.block(f"with {ring.name}.take() as {(slot := d.name('slot'))}:"))
    taken = [replace(buffer, is_writable=is_only_taker and d.chance(0.3)) for buffer in ring.in_slot(slot)]
    d.scope.memories += taken
    stack.enter_context(statements.observed(d))
    if total:
        products.accumulate(d, total, taken[0].shape[1], taken[0].dtype, taken[0], f"{taken[1]}.T")
    else:
        for buffer in taken:
            buffers.read(d, buffer)


def roles(d, rings, can_multicast):
    """Role i puts into ring i and takes from ring i - 1. The last may take from the first ring as well."""
    trips, count = statements.trip_count(d), max(len(rings) + d.pick(1, 1, 1, 2), 2)
    fans_out, skipped = count > 2 and rings and d.chance(0.5), d.pick(None, None, None, 1)
    owners = {(m.dtype, m.shape): d.rng.randrange(-1, count) for m in d.scope.memories}
    d.uses("roles", *["ring with two takers"] * bool(fans_out))
    for number in range(count):
        taken = rings[max(number - 1, 0) : number] + rings[: bool(fans_out) and number == count - 1]
        put = rings[number : number + 1]
        with d.block(f"with tw.role(warps={d.pick(1, 1, 2, 3, 4) if not taken else d.pick(1, 2, 4, 4, 4, 8)}):"):
            d.scope.tiles, d.scope.totals, d.scope.can_jump = [], [], False
            d.scope.kinds |= {"a role"}
            d.scope.memories = [
                replace(m, is_writable=m.is_writable and owner == number)
                for m in d.scope.memories
                if (owner := owners[m.dtype, m.shape]) in (number, -1) or not m.is_writable
            ]
            with statements.observed(d):
                if put or taken:
                    _exchange(d, trips, skipped, put, taken, can_multicast and trips.is_uniform, not fans_out)
                statements.statements(d, d.pick(0, 0, 1) if put or taken else d.pick(1, 2))


def _exchange(d, trips, skipped, put, taken, multicasts, is_only_taker):
    totals = [_new_total(d, ring) for ring in taken]
    if taken and not any(totals) and d.chance(0.5):
        tiles.new_total(d)
    with statements.counted_loop(d, trips, stages=d.pick(1, 1, 1, 2)), ExitStack() as stack:
        if skipped is not None:
            stack.enter_context(d.block(f"if {d.scope.trips[-1]} != {skipped}:"))
        for ring, total in zip(taken, totals, strict=True):
            _take(d, ring, total, stack, is_only_taker)
        if taken:
            statements.statements(d, d.pick(0, 0, 1))
            for total in d.scope.totals:
                tiles.update(d, total)
        for ring in put:
            _put(d, ring, multicasts)
    for total in filter(None, totals):
        products.finish(d, total)


def ring_without_roles(d, ring, can_multicast):
    """Fills each slot an iteration before it is taken."""
    trips, total = statements.trip_count(d), _new_total(d, ring)
    d.uses("ring without roles")
    with statements.counted_loop(d, Scalar(f"({trips} + 1)", trips.most + 1, trips.is_uniform)):
        with d.block(f"if {d.scope.trips[-1]} > 0:"), ExitStack() as stack:
            _take(d, ring, total, stack, is_only_taker=True)
        with d.block(f"if {d.scope.trips[-1]} < {trips}:"):
            _put(d, ring, can_multicast and trips.is_uniform)


def plain_gemm(d, ring, can_multicast):
    """One role that only copies, and one that only multiplies."""
    trips = statements.trip_count(d)
    d.uses("roles")
    d.scope.kinds |= {"a role"}
    with d.block("with tw.role(warps=1):"), statements.counted_loop(d, trips):
        with d.block(f"with {ring.name}.put() as slot:"):
            for buffer, probability in zip(ring.in_slot("slot"), (0.1, 0.9), strict=True):
                buffers.copy_into(d, buffer, multicast=can_multicast and trips.is_uniform and d.chance(probability))
    with d.block(f"with tw.role(warps={d.pick(4, 8)}):"), statements.observed(d):
        total = _new_total(d, ring)
        with statements.counted_loop(d, trips), ExitStack() as stack:
            _take(d, ring, total, stack, is_only_taker=True)
        products.finish(d, total, probability=1)
