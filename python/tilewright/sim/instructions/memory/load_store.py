"""Loads and stores in the generic proxy."""

import numpy as np

from tilewright.sim.batch import PerCluster
from tilewright.sim.hazards.clocks import WRITE
from tilewright.sim.hazards.footprints import ATOMIC, ATOMIC_LOAD, LOAD, STORE, Access
from tilewright.sim.instructions.decoder import SPACES, Decoder, instruction
from tilewright.sim.instructions.polling import Poll
from tilewright.sim.instructions.sync.semantics import Semantics
from tilewright.sim.lanes import WIDTH
from tilewright.sim.machine.addressing import Target, load, resolve, store, tally, touch, validate
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.layout import Symbol
from tilewright.sim.ptx.scalars import DTYPES
from tilewright.sim.ptx.syntax import Address, Operand


@instruction("ld", "ldu")
def _load(ins: Decoder) -> Step:
    semantics, (kind, count), site = Semantics(ins, "weak"), ins.vector_type(), ins.site
    ins.take("ca", "cg", "cs", "lu", "cv")
    ins.flag("nc")
    destination, source = ins.expect(2 + ins.skip_cache_hints())[:2]
    address, space = ins.address(source, ins.take(*SPACES), may_vary=True)
    write = ins.write_bytes(destination, kind, count)
    size, used = count * DTYPES[kind].itemsize, ins.parsed.used_bytes
    if (start := _parameter_offset(ins, source, size)) is not None:
        span = slice(start, start + size)
        return lambda group: write(group, group.cluster.launch.parameters[None, span].repeat(WIDTH, axis=0))

    poll = Poll(site, size, semantics.is_strong)
    if semantics.is_strong or (used < 0 and space not in ("param", "const", "local")):
        ins.poll = poll

    def weak(group: Warpgroup) -> None:
        targets = resolve(group, site, space, address(group), group.lanes)
        write(group, load(group, site, targets, size))
        poll.after_read(group, targets)
        tally(group, site, targets, size)

    def partly(group: Warpgroup) -> None:
        """A compiler may widen a load over bytes that it ignores. Those are not accesses."""
        rows, width = np.zeros((*group.cluster.shape, WIDTH, size), np.uint8), size // count
        targets = resolve(group, site, space, address(group), group.lanes)
        for target in targets:
            validate(group, site, target, 1, size, LOAD)
            for at in range(0, size, width):
                if used >> at & (1 << width) - 1:
                    rows[..., at : at + width] |= load(group, site, [target._replace(starts=target.starts + at)], width)
        write(group, rows)
        tally(group, site, targets, size)

    def strong(group: Warpgroup) -> None:
        targets = resolve(group, site, space, address(group), group.lanes)
        rows = load(group, site, targets, size, ATOMIC_LOAD, semantics.scope)
        for target in targets:
            semantics.after_read(group, target, size)
        write(group, rows)
        poll.after_read(group, targets)
        tally(group, site, targets, size)

    ins.ends_segment = semantics.is_strong
    return strong if semantics.is_strong else weak if used < 0 else partly


def _parameter_offset(ins: Decoder, source: Operand, size: int) -> int | None:
    """Where a load lies in the kernel's parameters, if it is plainly inside one of them."""
    symbol = ins.lookup(source.base) if isinstance(source, Address) and source.base else None
    if not (isinstance(source, Address) and isinstance(symbol, Symbol) and symbol.space == "param"):
        return None
    return symbol.offset + source.offset if 0 <= source.offset <= symbol.size - size else None


@instruction("st")
def _store(ins: Decoder) -> Step:
    semantics, (kind, count), site = Semantics(ins, "weak"), ins.vector_type(), ins.site
    ins.take("wb", "cg", "cs", "wt")
    destination, source = ins.expect(2 + ins.skip_cache_hints())[:2]
    address, space = ins.address(destination, ins.take(*SPACES), may_vary=True)
    read, size = ins.read_bytes(source, kind, count), count * DTYPES[kind].itemsize

    def step(group: Warpgroup) -> None:
        targets = resolve(group, site, space, address(group), group.lanes)
        store(group, site, targets, read(group), ATOMIC if semantics.is_strong else STORE, semantics.scope)
        if semantics.is_strong:
            for target in targets:
                semantics.after_write(group, target, size, is_update=False)
        tally(group, site, targets, size)

    return step


@instruction("st.bulk")
def _store_zeros(ins: Decoder) -> Step:
    ins.need_target(100)
    ins.flag("weak")
    destination, length, value = ins.expect(3)
    ins.literal(value, (0,))
    address, space = ins.address(destination, ins.take("shared::cta"))
    is_narrow = not isinstance(length, int) and ins.register(length).size == 4
    read_length, site = ins.read(length, "u32" if is_narrow else "u64"), ins.site

    def step(group: Warpgroup) -> None:
        for lanes, (size,) in group.lanes.by_value(read_length(group)):
            if size % 8 or size > 1 << 24:
                problem = f"its size is {size}, not a multiple of 8 up to 2**24"
                group.fault("alignment", site, problem, "round the size, or split the store", lanes.first)
            targets: list[Target] = resolve(group, site, space, address(group), lanes) if size else []
            for target in targets:
                zeros = np.broadcast_to(np.uint8(0), (len(target.starts), size))
                access = Access(site, group, WRITE, group.cluster.tick(), data=PerCluster(zeros, 2))
                touch(group, target, size, STORE, access, align=8)
                target.memory.write(target.starts, zeros)

    return step
