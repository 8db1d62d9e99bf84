"""New array arguments, views, coordinates and index tiles."""

import math
from dataclasses import replace

from kernelgen.case import ArraySpec
from kernelgen.draft import INTEGERS, SMALL, UNBOUNDED, Memory, Scalar, as_tuple, itemsize

MAX_RANK = 5


def _subscript(axis, item):
    return f"[{':, ' * axis}{item}]"


def _with(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def new_array(d, dtype, shape, contents, inner=None):
    """An argument of `shape`, in a random arrangement. Gives its name."""
    order, vector = list(range(len(shape))), 16 // itemsize(dtype)
    oddity = d.pick("order", "order", "pitch", "base", "step", "reversed", "repeated", "empty") if d.is_odd() else ""
    if inner is not None:
        order.append(order.pop(inner))
    if oddity == "order":
        d.rng.shuffle(order)
    strides, stride = [0] * len(shape), 2 if oddity == "step" else 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
        if axis == order[-1]:
            stride = stride + d.pick(0, 1, 3) if oddity == "pitch" else -(-stride // vector) * vector
    axis, is_listed = d.rng.randrange(len(shape)), isinstance(contents, list)
    if oddity == "reversed":
        strides[axis] *= -1
    elif oddity == "empty" and not is_listed:
        shape = _with(shape, axis, 0)
    elif oddity == "repeated" and contents == "read-only":
        strides[axis] = 0
    elif oddity in ("empty", "repeated"):
        oddity = ""
    if oddity:
        d.uses(f"array {oddity}")
    misalignment = d.rng.randrange(1, vector) if oddity == "base" else 0
    contents = "small" if contents == "read-only" else contents
    return d.argument("t", ArraySpec(dtype, tuple(shape), tuple(strides), misalignment, contents))


def new_tensor(d, dtype, shape, contents, inner=None):
    """An argument, or a view of one, that has `shape`."""
    kind = d.weighted({"": 20 * d.tidiness, "index": 2, "slice": 3, "permute": 2, "reshape": 5 - 4.7 * d.tidiness})
    axis, rank = d.rng.randrange(len(shape)), len(shape)
    if kind == "index" and rank < MAX_RANK and math.prod(shape) < 1 << 16:
        count, axis = d.pick(1, 2, 3), axis if d.is_odd() else 0
        moved = None if inner is None else inner + 1
        source = new_tensor(d, dtype, _with(shape, axis, count, shape[axis]), contents, moved)
        suffix = _subscript(axis, d.pick(count - 1, d.hidden(count - 1), d.hidden(d.pick(0, 0, 0, -1, count))))
    elif kind == "slice":
        start = d.pick(1, 3, 4) if d.is_odd() else d.pick(0, 0, 16)
        source = new_tensor(d, dtype, _with(shape, axis, start + shape[axis] + d.pick(0, 5, 16)), contents, inner)
        ends = [d.hidden(end) if d.chance(0.5) else end for end in (start, start + shape[axis])]
        suffix = _subscript(axis, "{}:{}".format(*ends))
    elif kind == "permute" and rank > 1:
        order = d.rng.sample(range(rank), rank)
        turned = None if d.is_odd() else order[-1 if inner is None else inner]
        source = new_tensor(d, dtype, [shape[order.index(a)] for a in range(rank)], contents, turned)
        suffix = f".permute{as_tuple(order)}"
    elif kind == "reshape":
        merged = (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
        source = new_tensor(d, dtype, (1, *shape) if merged == tuple(shape) and rank == 1 else merged, contents)
        suffix = f".reshape{as_tuple(d.hidden(n) if d.chance(0.2) else n for n in shape)}"
    else:
        name = new_array(d, dtype, shape, contents, inner)
        return Memory(name, tuple(shape), dtype, bound=UNBOUNDED if contents == "wide" else SMALL)
    d.uses(f"view {kind}")
    return replace(source, text=source.text + suffix, shape=tuple(shape))


def view_of(d, memory, static=False):
    """`memory`, or a part of it. With `static`, one whose extents stay constants."""
    kind, shape = d.weighted({"": 8, "index": 3, "slice": 4, "permute": 1, "reshape": 1}), memory.shape
    axis, rank = d.rng.randrange(len(shape)) if d.chance(0.6) else 0, len(shape)
    if kind == "index" and rank > 1:
        position = d.pick(d.rng.randrange(shape[axis]), f"{scalar(d)} % {shape[axis]}")
        view = replace(memory, text=memory.text + _subscript(axis, scalar(d) if d.is_odd() else position))
        view = replace(view, shape=_with(shape, axis))
    elif kind == "slice" and shape[axis] > 1:
        length = d.rng.randrange(1, shape[axis]) if d.is_odd() else shape[axis] // 2
        start = d.rng.randint(0, shape[axis] - length) if d.is_odd() else d.pick(0, length)
        hides = not static and d.chance(0.4)
        ends = f"{d.pick(start, d.hidden(start))}:{d.hidden(start + length)}" if hides else f"{start}:{start + length}"
        kept = min(length, shape[axis] - start) if memory.is_static else length  # a slice stops at the edge
        view = replace(memory, text=memory.text + _subscript(axis, ends), shape=_with(shape, axis, kept))
        view = replace(view, is_static=memory.is_static and not hides)
    elif kind == "permute" and rank > 1:
        view = replace(memory, text=f"{memory}.T", shape=shape[::-1])
    elif kind == "reshape" and (memory.is_static or not static):
        view = replace(memory, text=f"{memory}.reshape{as_tuple(new := reshaped(d, shape))}", shape=new)
    else:
        return memory
    d.uses(f"view {kind}", *["view of shared memory"] * memory.is_shared)
    return view_of(d, view, static)


def reshaped(d, shape):
    left, extents = math.prod(shape), []
    for _ in range(d.pick(0, 1, 1, 2, 3)):
        extents.append(d.pick(*(n for n in range(1, min(left, 64) + 1) if left % n == 0)))
        left //= extents[-1]
    return (left, *extents)


def scalar(d, uniform=False):
    known = [each for each in d.scope.scalars if each.is_uniform or not uniform]
    if known and d.chance(0.85):
        return d.pick(*known, known[-1])
    return Scalar(d.hidden(number := d.pick(0, 1, 2)), number)


def condition(d, uniform=False):
    x = scalar(d, uniform)
    text = d.pick(f"{x} % 2 == {d.pick(0, 1)}", f"{x} != {d.rng.randint(0, x.most)}", f"{x} < {x.most // 2 + 1}")
    return f"{text} {d.pick('and', 'or')} {condition(d, uniform)}" if d.chance(0.15) else text


def coordinate(d, extent, moves, uniform=False):
    """A start for a box of `extent`, and the most that it may be."""
    shift = d.pick(1, 2, 3, 4, 8, -1, -3, -8) if d.is_odd() else 0
    if shift:
        d.uses("coordinate negative" if shift < 0 else "coordinate unaligned")
    if shift and d.chance(0.04):
        d.uses("coordinate beyond 32 bits")
        return Scalar(d.hidden(d.pick(1 << 32, -1 << 32, 1 << 31, (1 << 62) + 8)), 0)
    if not moves:
        return Scalar(str(d.hidden(shift) if d.chance(0.15) else shift), shift)
    x = scalar(d, uniform)
    if d.chance(0.1):
        text = f"{x} * {d.hidden(extent)}"
        text = f"tw.multiple_of({text}, {extent})" if d.chance(0.5) else text
    else:
        text = f"{x} * {extent}"
    return Scalar(f"{text} + {shift}" if shift else text, x.most * extent + shift)


def fitting_size(d, reach):
    """An extent for a tensor that accesses reach this far into: they may overhang it."""
    return max(reach + (d.pick(16, -8, -1, -3, 5) if d.chance(0.5) else 0), 1)


def index_tile(d, count, size, unique):
    """`count` indices for an axis of `size`, some of them out of range."""
    integers = [t for t in d.scope.tiles if t.shape == (count,) and t.dtype in ("int32", "int64")]
    if integers and not unique and d.chance(0.7):
        return f"{d.pick(*integers)} % {size + 1}"
    if d.chance(0.25):
        return d.pick(f"{size - 1} - tw.arange({count})", f"tw.arange({count}) * 2 - {scalar(d)}")
    dtype, x = (
        d.pick(*INTEGERS[:2] * 3, "int16", "uint16", "uint32", "uint64", *["int8", "uint8"] * (size < 120)),
        scalar(d),
    )
    length, places = (x.most + 1) * count, range(-2 * (dtype[0] == "i"), size + 2)
    values = d.rng.sample(places, min(len(places), length)) if unique else d.rng.choices(places, k=length)
    name = new_array(d, dtype, (len(values),), values)
    d.uses("dependent load")
    return str(d.define(f"tw.load({name}, ({x} * {count},), ({count},), fill={size})", (count,), dtype, size + 2))


def _with_indices(d, coords, shape, sizes, writes, probability):
    coords = list(coords)
    while d.chance(probability):
        axis, probability = d.rng.randrange(len(shape)) if d.is_odd() else 0, 0.15
        coords[axis] = index_tile(d, shape[axis], sizes[axis], unique=writes)
        d.uses("scatter" if writes else "gather")
    return coords


def new_source(d, dtype, shape, inner=None, uniform=False, gathers=True):
    """A new input, and the coordinates of a box of `shape` in it."""
    moving = {d.rng.randrange(len(shape)) for _ in range(d.pick(1, 1, 2))}
    starts = [coordinate(d, extent, axis in moving, uniform) for axis, extent in enumerate(shape)]
    sizes = [fitting_size(d, start.most + extent) for start, extent in zip(starts, shape, strict=True)]
    is_wide = dtype in INTEGERS and inner is None and d.chance(0.4)
    tensor = new_tensor(d, dtype, sizes, "wide" if is_wide else "read-only", inner)
    return tensor, as_tuple(_with_indices(d, starts, shape, sizes, False, 0.12 if gathers and not uniform else 0))


def new_destination(d, dtype, shape, contents="poison"):
    """A new output, and coordinates in it that no other run of this scope writes to."""
    run, axis = d.run_number(), d.rng.randrange(len(shape)) if d.chance(0.4) else 0
    starts = [coordinate(d, extent, moves=False) for extent in shape]
    sizes = [fitting_size(d, start.most + extent) for start, extent in zip(starts, shape, strict=True)]
    style = d.weighted({"offset": 5, "index": 3 * (len(shape) < MAX_RANK), "slice": 2})
    if style == "offset":
        sizes[axis] = fitting_size(d, starts[axis].most + (run.most + 1) * shape[axis])
        starts[axis] = f"{run} * {shape[axis]} + {starts[axis]}".removesuffix(" + 0")
        return new_tensor(d, dtype, sizes, contents), as_tuple(starts)
    starts = _with_indices(d, starts, shape, sizes, True, 0.3)
    if style == "index":
        tensor = new_tensor(d, dtype, (run.most + 1, *sizes), contents)
        return (tensor, as_tuple([run, *starts])) if d.chance(0.5) else (f"{tensor}[{run}]", as_tuple(starts))
    tensor, size = new_tensor(d, dtype, _with(sizes, axis, sizes[axis] * (run.most + 1)), contents), sizes[axis]
    return tensor.text + _subscript(axis, f"{run} * {size}:({run} + 1) * {size}"), as_tuple(starts)


def box_shape(d, memory):
    """A shape for an access to `memory`: mostly all of it, or an even share."""
    shape = list(memory.shape)
    if d.is_odd():
        shape = [d.rng.randint(1, extent + 3) for extent in shape]
    elif d.chance(0.4):
        shape[axis] = max(shape[axis := d.rng.randrange(len(shape))] // d.pick(2, 4), 1)
    while math.prod(shape) > 2 * d.largest_tile:
        shape[shape.index(max(shape))] //= 2
    return tuple(shape)


def place_in(d, memory, shape, writes, unique=None):
    """Coordinates of a box of `shape` in `memory`."""
    coords = []
    for extent, size in zip(shape, memory.shape, strict=True):
        shares = max(size // extent, 1)
        share = d.pick(f"{scalar(d)} % {shares} * {extent}", d.rng.randrange(shares) * extent) if shares > 1 else 0
        coords.append(coordinate(d, extent, moves=d.chance(0.2)) if d.is_odd() else share)
    return as_tuple(_with_indices(d, coords, shape, memory.shape, writes if unique is None else unique, 0.12))
