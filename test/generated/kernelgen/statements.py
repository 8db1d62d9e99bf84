"""Sequences of statements, and control flow."""

from contextlib import contextmanager, nullcontext

from kernelgen import buffers, combining, integers, products, tensors, tiles
from kernelgen.draft import Scalar

_MOST_RUNS = 12  # of a scope that may still get a loop
_MOST_ARGUMENTS = 18
_DEEPEST = 5


def statements(d, count):
    for _ in range(count):
        has_room = len(d.arguments) < _MOST_ARGUMENTS
        nests = has_room and d.depth < _DEEPEST and d.run_number().most < _MOST_RUNS
        weights = {
            tiles.load_new: 2,
            tiles.arithmetic: 5,
            tiles.conversion: 2,
            tiles.rearrangement: 5,
            tiles.reduction: 5,
            tiles.new_scalar: 2,
            buffers.access: 6,
            buffers.new_buffer: 2,
            buffers.new_workspace: 1,
            buffers.add_across_blocks: 1,
            products.product: 3 * has_room,
            branch: 3 * nests,
            loop: 6 * nests,
            product_loop: 2.5 * nests,
            stored_again: 2,
            integers.scalar_arithmetic: 2,
            tiles.masking: 2,
            tiles.through_a_scalar: 2,
            buffers.draw_a_ticket: 1,
            combining.combination: 1.5,
            combining.ranking: 1.5,
            combining.bits: 1,
        }
        if has_room or d.chance(0.3):
            d.favoured(weights)(d)


@contextmanager
def observed(d):
    """Whatever is made inside, and nothing has used, reaches an output."""
    tile_count, memory_count = len(d.scope.tiles), len(d.scope.memories)
    yield
    for memory in d.scope.memories[memory_count:]:
        if memory.is_shared and memory.is_writable and d.chance(0.5):
            buffers.read(d, memory)
    for tile in d.scope.tiles[tile_count:]:
        if not tile.is_used:
            tiles.observe(d, tile)


def stored_again(d):
    tile = tiles.load_new(d, d.pick(None, (512,), (1, 1024), (16, 64), (6, 320), (2, 8, 64)))
    for _ in range(d.pick(1, 2)):
        tiles.observe(d, tile)
    d.uses("tile only stored")


def _body(d, total):
    with observed(d):
        statements(d, d.pick(0, 1, 1, 2))
        if d.scope.can_jump and d.chance(0.6):
            jump(d)
        if d.scope.totals:
            tiles.update(d, total or d.pick(*d.scope.totals))
        elif d.chance(0.7):
            tiles.load_new(d)
        statements(d, d.pick(0, 0, 1))


def branch(d):
    total = tiles.new_total(d) if d.chance(0.4) else None
    d.uses("branch")
    for header in [f"if {tensors.condition(d)}:", "else:"][: d.pick(1, 2)]:
        with d.block(header):
            _body(d, total)


def jump(d):
    kind = d.pick("break", "continue")
    with d.block(f"if {tensors.condition(d)}:"):
        d.line(kind)
    d.uses(kind)


def trip_count(d):
    trips = d.pick(0, 1, 2, 3, 3, 4, 5, 6) if d.run_number().most < 4 else d.pick(0, 1, 2, 3)
    if d.chance(0.25):
        return tensors.scalar(d)
    return Scalar(d.hidden(trips) if d.chance(0.8) or not trips else str(trips), trips)


@contextmanager
def counted_loop(d, trips, stages=1, can_jump=False):
    """A loop of `trips` iterations, in one of the ways to write it."""
    name, outer_stages, in_role = d.name("i"), "stages" in d.scope.kinds, "a role" in d.scope.kinds
    step = d.pick(3, -1, -2, 64) if d.chance(0.3) else 1
    start, given = d.pick(0, 0, 5, -7) if step != 1 else 0, d.hidden(step) if d.chance(0.1) and not in_role else step
    bounds = str(trips) if given == 1 else f"{start}, {start} + {trips} * {step}, {given}"
    if stages > 1:
        d.uses(
            "stages", *["stages nested"] * outer_stages, *[f"stages in {kind}" for kind in d.scope.kinds - {"stages"}]
        )
        d.uses(*[f"stages with {trips.most} trips"] * (trips.most < 2), *["stages above trips"] * (trips.most < stages))
        header = f"for {name} in tw.range({bounds}, stages={stages}):"
    elif trips.text in ("1", "2") and given == step and not can_jump and not in_role:
        header = f"for {name} in tw.static_range({bounds}):"
        d.uses("static_range")
    elif d.chance(0.3):
        d.line(f"{name} = {start - step}")
        header = f"while ({name} - {start}) // {step} + 1 < {trips}:"
        d.uses("while")
    else:
        header = f"for {name} in range({bounds}):"
    with d.block(header):
        if header.startswith("while"):
            d.line(f"{name} += {step}")
        if step != 1:
            d.line(f"{(trip := d.name('i'))} = ({name} - {start}) // {step}")
        counter = Scalar(name if step == 1 else trip, max(trips.most - 1, 0), trips.is_uniform)
        d.scope.trips.append(counter)
        d.scope.scalars.append(counter)
        d.scope.can_jump = can_jump
        d.scope.kinds |= {"stages"} if stages > 1 else set()
        d.uses("loop")
        yield


def stage_count(d):
    return d.pick(1, 1, 2, 2, 3, 3, 4)


def loop(d):
    total, trips = tiles.new_total(d) if d.chance(0.7) else None, trip_count(d)
    if offset := d.name("s") if d.chance(0.15) else None:
        d.line(f"{offset} = {tensors.scalar(d)} % 2")
    with counted_loop(d, trips, stage_count(d), can_jump=d.chance(0.4)):
        if offset:
            d.line(f"{offset} = ({offset} + {d.pick(1, tensors.scalar(d))}) % 3")
            d.scope.scalars.append(Scalar(offset, 2, is_uniform=False))
            d.uses("carried scalar")
        with _sometimes_guarded(d):
            _body(d, total)


def _sometimes_guarded(d):
    if not d.chance(0.2):
        return nullcontext()
    d.uses("branch", *["stages with loads under if"] * ("stages" in d.scope.kinds))
    return d.block(f"if {tensors.condition(d)}:")


def product_loop(d, is_plain=False):
    """With `is_plain`, the main loop of a GEMM and nothing else."""
    left, right = products.operand_types(d)
    (m, n, k), kinds = products.sizes(d, left, is_plain), ("loaded",) if is_plain else products.OPERANDS
    totals = [products.new_total(d, (m, n), left) for _ in range(d.pick(1, 1, 1, 1 + (m * n <= 4096)))]
    fixed = products.operand(d, (m, k), left, 1, kinds) if d.chance(0.2) else None
    for _ in range(1 if is_plain else d.pick(1, 1, 1, 2)):
        with (
            counted_loop(d, trip_count(d), max(stage_count(d), 1 + is_plain), can_jump=not is_plain and d.chance(0.15)),
            nullcontext() if is_plain else _sometimes_guarded(d),
            observed(d),
        ):
            lhs = fixed or products.operand(d, (m, k), left, 1, kinds)
            for total in totals:
                products.accumulate(d, total, k, left, lhs, products.operand(d, (k, n), right, 0, kinds))
            if d.scope.can_jump:
                jump(d)
            statements(d, 0 if is_plain else d.pick(0, 0, 0, 1))
    for total in totals:
        products.finish(d, total, 1 if is_plain else 0.5)
