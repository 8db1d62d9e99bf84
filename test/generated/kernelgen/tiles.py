"""Statements that make tiles."""

import math

from kernelgen import tensors
from kernelgen.draft import FLOATS, FP8, INTEGERS, SMALL, UNBOUNDED, Scalar, Tile, as_tuple

_LARGEST_FLOAT = 1000


def converted(tile, dtype, limit=None):
    """An expression for `tile` as `dtype`. What would exceed `limit`, or be inexact as a float, is folded back."""
    text, bound = str(tile), tile.bound
    if limit is None:
        limit = _LARGEST_FLOAT if dtype in FLOATS + FP8 else UNBOUNDED
    if bound > limit:
        whole = text if tile.dtype in ("int32", "int64") else f"{text}.to(tw.int32)"
        text, bound = f"({whole} % 13 - 6).to(tw.{dtype})", SMALL
    elif tile.dtype != dtype:
        text += f".to(tw.{dtype})"
    return Tile(text, tile.shape, dtype, UNBOUNDED if dtype[0] == "u" and tile.dtype != dtype else bound)


def load_new(d, shape=None, dtype=None, inner=None):
    shape, dtype = shape or d.shape(), dtype or d.dtype()
    tensor, coords = tensors.new_source(d, dtype, shape, inner)
    fill = ", fill=1" if d.chance(0.15) else ""
    if len(shape) <= 3 and d.chance(0.2):
        d.scope.memories.append(tensor)
    return d.define(f"tw.load({tensor}, {coords}, {shape}{fill})", shape, dtype, tensor.bound)


def load_from(d, memory, shape=None):
    shape = shape or tensors.box_shape(d, memory)
    coords, fill = tensors.place_in(d, memory, shape, writes=False), ", fill=1" if d.chance(0.15) else ""
    d.uses(*["shared load"] * memory.is_shared)
    return d.define(f"tw.load({memory}, {coords}, {shape}{fill})", shape, memory.dtype, memory.bound)


def any_tile(d):
    """Mostly one that is not yet used, so that statements form chains."""
    unused = [tile for tile in d.scope.tiles if not tile.is_used]
    if unused and d.chance(0.8):
        return d.pick(*unused)
    return d.pick(*d.scope.tiles) if d.scope.tiles and d.chance(0.8) else load_new(d)


def number_tile(d):
    tile = any_tile(d)
    return tile if tile.dtype in FLOATS + INTEGERS else converted(tile, d.pick("float32", "float16", "int32"))


def tile_like(d, shape, dtype, limit=None, other_than=None):
    alike = [tile for tile in d.scope.tiles if tile.shape == shape and tile is not other_than]
    if alike and d.chance(0.7):
        return converted(d.pick(*alike, alike[-1]), dtype, limit)
    if d.chance(0.2):
        axis = d.rng.randrange(len(shape))
        line = f"(tw.arange({shape[axis]}) + {tensors.scalar(d)}){'[:' + ', None' * (len(shape) - axis - 1) + ']'}"
        d.uses("arange")
        return converted(d.define(f"{line}.broadcast_to({shape})", shape, "int64", UNBOUNDED), dtype, limit)
    return converted(load_new(d, shape, dtype), dtype, limit)


def loaded_scalar(d, dtype):
    tensor, coords = tensors.new_source(d, dtype, (1,) * d.pick(1, 2), inner=0, gathers=False)
    d.uses("scalar of any type")
    return Tile(f"tw.load({tensor}, {coords}{', fill=1' * d.chance(0.2)})", (), dtype)


def _partner(d, tile, limit=None):
    """A second operand that broadcasts against `tile`."""
    if d.chance(0.15):
        return Tile(d.pick("2", "3", f"({tensors.scalar(d)} % 5)"), (), tile.dtype)
    if d.chance(0.12):
        return loaded_scalar(d, tile.dtype)
    shape = tile.shape
    if d.chance(0.35):
        shape = tuple(extent if d.chance(0.5) else 1 for extent in shape)[d.pick(0, len(shape) - 1) :]
        d.uses("broadcast")
    return tile_like(d, shape, tile.dtype, limit, other_than=tile)


def arithmetic(d):
    x = number_tile(d)
    is_float = x.dtype in FLOATS
    x, y = converted(x, x.dtype, 50) if is_float and x.bound > 50 else x, _partner(d, x, 50 if is_float else None)
    forms = {
        "{} + {}": x.bound + y.bound,
        "{} - {}": x.bound + y.bound,
        "{} * {}": x.bound * y.bound,
        "{0} * {1} + {0}": x.bound * (y.bound + 1),
        "tw.maximum({}, {})": max(x.bound, y.bound),
        "tw.minimum(-{}, {})": max(x.bound, y.bound),
        "tw.where({0} > {1}, {0} + 1, {1})": max(x.bound, y.bound),
    }
    if is_float:
        forms["tw.floor(abs({}) / 2) + {}"] = x.bound + y.bound
    else:
        forms |= dict.fromkeys(("{} ^ {}", "(~{} >> 2) & {}", "({} << 3) | {}", "{} // 3 + {} % 8"), UNBOUNDED)
        forms |= dict.fromkeys(("{} // ({} | 1)", "{} % ({} | 1)"), UNBOUNDED)
    form = d.pick(*forms)
    d.uses("arithmetic")
    return d.define(form.format(x, y), x.shape, x.dtype, UNBOUNDED if x.dtype[0] == "u" else forms[form])


def conversion(d):
    x = any_tile(d)
    d.uses("conversion")
    if x.dtype in INTEGERS and d.chance(0.2):
        dtype = x.dtype[1:] if x.dtype[0] == "u" else f"u{x.dtype}"
        return d.define(f"{x}.bitcast(tw.{dtype})", x.shape, dtype, UNBOUNDED)
    y = converted(x, d.dtype())
    return d.define(y.text, y.shape, y.dtype, y.bound)


def masking(d):
    x = number_tile(d)
    masks = [f"({x} {d.pick('<', '>=', '==', '!=')} {_partner(d, x)})" for _ in range(2)]
    mask = d.define(d.pick("{} & ~{}", "{} | {}", "{} ^ {}").format(*masks), x.shape, "bool")
    d.uses("mask")
    if d.chance(0.6):
        d.define(f"tw.where({mask}, {x}, 1)", x.shape, x.dtype, x.bound)


def through_a_scalar(d):
    """A scalar of a tile's own type, which then meets another tile."""
    x = number_tile(d)
    x = converted(x, x.dtype, 50)
    element = f"{x}[{', '.join(str(d.rng.randrange(extent)) for extent in x.shape)}]"
    d.line(f"{(name := d.name('s'))} = {d.pick(element, f'tw.max({x})', f'tw.min({x})')}")
    if d.chance(0.3):
        with d.block(f"if {name} > 2:"):
            d.line(f"{name} = {name} - 3")
    y = tile_like(d, d.shape(), x.dtype, 50)
    d.define(f"{y} + {name}", y.shape, y.dtype, y.bound + x.bound)
    d.uses("scalar of any type")


def _sliced(d, x):
    items, shape = [], []
    for axis, extent in enumerate(x.shape):
        half, at = max(extent // 2, 1), d.rng.randrange(extent)
        if d.chance(0.15) and (shape or axis < len(x.shape) - 1):
            items.append(at)
            continue
        odd = (slice(at, None), slice(None, None, -1), slice(at, None, -2), slice(0, at + 1, 3))
        part = d.pick(*odd) if d.is_odd() else d.pick(*[slice(None)] * 3, slice(half), slice(-half, None))
        part = slice(d.pick(0, min(extent - 1, 1)), None, 2) if d.chance(0.15) else part
        items.append(
            ":".join("" if n is None else str(n) for n in (part.start, part.stop, part.step)).removesuffix(":")
        )
        shape.append(len(range(extent)[part]))
    return f"{x}[{', '.join(map(str, items))}]", shape


def rearrangement(d):
    x, kind = any_tile(d), d.pick("transpose", "reshape", "slice", "concat")
    rank, bound = len(x.shape), x.bound
    if kind == "transpose" and rank > 1:
        order = d.rng.sample(range(rank), rank) if rank > 2 else (1, 0)
        text, shape = f"{x}.permute{as_tuple(order)}", [x.shape[axis] for axis in order]
    elif kind == "concat" and math.prod(x.shape) <= d.largest_tile:
        axis, shape = d.rng.randrange(rank), list(x.shape)
        shape[axis] = d.rng.randint(1, shape[axis]) if d.is_odd() else shape[axis]
        y = tile_like(d, tuple(shape), x.dtype, other_than=x)
        shape[axis] += x.shape[axis]
        text, bound = f"tw.concat([{x}, {y}], {axis})", max(bound, y.bound)
    elif kind == "slice":
        text, shape = _sliced(d, x)
    else:
        kind, shape = "reshape", tensors.reshaped(d, x.shape)
        text = f"{x}.reshape{as_tuple(shape)}"
    d.uses(f"tile {kind}")
    return d.define(text, shape, x.dtype, bound)


def reduction(d):
    x, kind = number_tile(d), d.pick("sum", "sum", "max", "min", "cumsum", "cumsum")
    x = converted(x, x.dtype, SMALL) if x.dtype in FLOATS and "sum" in kind else x
    rank, dtype = len(x.shape), "int64" if "sum" in kind and x.dtype in INTEGERS[:-1] else x.dtype
    axes = sorted(d.rng.sample(range(rank), 1 if kind == "cumsum" or d.chance(0.7) else d.rng.randint(1, rank)))
    bound = x.bound * math.prod(x.shape[axis] for axis in axes) if "sum" in kind else x.bound
    d.uses("cumsum" if kind == "cumsum" else "reduction")
    if kind == "cumsum":
        return d.define(f"tw.cumsum({x}, {axes[0]})", x.shape, dtype, bound)
    keeps = len(axes) == rank or d.chance(0.4)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape) if keeps or axis not in axes]
    total = d.define(f"tw.{kind}({x}, {as_tuple(axes)}, keepdims={keeps})", shape, dtype, bound)
    if keeps and d.chance(0.6):
        return d.define(f"{x} - {converted(total, x.dtype)}", x.shape, x.dtype, bound + x.bound)
    return total


def new_scalar(d):
    """A scalar that depends on data, to drive branches, loops and coordinates."""
    kind, most = d.pick("reduced", "loaded", "loaded", "computed"), d.pick(1, 2, 3)
    if kind == "reduced":
        text = f"tw.sum({converted(any_tile(d), 'int32', SMALL)})"
    elif kind == "computed":
        a, b = tensors.scalar(d), tensors.scalar(d)
        text = d.pick(f"({a} - {b})", f"({a} - 3) // 2", f"min({a}, {b})", f"({a} * {b} + 1)", f"({a} ^ {b})")
    elif (known := [m for m in d.scope.memories if m.dtype not in FP8]) and d.chance(0.6):
        memory = d.pick(*known)
        coords = as_tuple(f"{tensors.scalar(d)} % {extent}" for extent in memory.shape)
        text = f"tw.load({memory}, {coords}).to(tw.int64)"
    else:
        at = tensors.scalar(d)
        text = f"tw.load({tensors.new_tensor(d, 'int32', (at.most + 1,), 'read-only')}, ({at},)).to(tw.int64)"
    d.line(f"{(name := d.name('s'))} = {text} % {most + 1}")
    d.scope.scalars.append(Scalar(name, most, is_uniform=False))
    d.uses(f"scalar {kind}")


def observe(d, tile):
    tensor, coords = tensors.new_destination(d, tile.dtype, tile.shape)
    d.line(f"tw.store({tensor}, {coords}, {tile})")


def new_total(d):
    """A tile for the branch or loop that follows to change."""
    shape = any_tile(d).shape if d.scope.tiles and d.chance(0.5) else d.shape()
    dtype = d.pick("float32", "float32", "int32", "float16", "int64", "uint8")
    start = tile_like(d, shape, dtype, SMALL) if d.chance(0.4) else f"tw.zeros({shape}, tw.{dtype})"
    d.scope.totals.append(total := d.define(start, shape, dtype, UNBOUNDED))
    if d.chance(0.15):
        d.scope.totals.append(d.define(tile_like(d, shape, dtype, SMALL, other_than=total), shape, dtype, UNBOUNDED))
    return total


def update(d, total):
    was_used, change = total.is_used, tile_like(d, total.shape, total.dtype, 50, other_than=total)
    twins = [t for t in d.scope.totals if t is not total and (t.shape, t.dtype) == (total.shape, total.dtype)]
    if twins and d.chance(0.7):
        d.line(f"{total}, {twins[0].text} = {twins[0].text} + {change}, {total}")
        d.uses("carried tiles swapped")
    else:
        d.line(d.pick(f"{total} += {change}", f"{total} = {change} - {total}"))
    total.is_used = was_used
    d.uses("carried tile")
