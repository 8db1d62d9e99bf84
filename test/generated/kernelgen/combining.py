"""Statements that sort, count, draw random numbers, run inline PTX, or combine with a function of the kernel's."""

import math

from kernelgen import tensors
from kernelgen.draft import UNBOUNDED
from kernelgen.tiles import any_tile, converted, number_tile, tile_like

_LARGEST_SORT = 1024  # beyond this a network takes seconds to compile and to simulate
_COMPOSE = "lambda a, b, c, d: (a * c, b * c + d)"  # associative, but not commutative


def _along(shape, axis, *extent):
    return (*shape[:axis], *extent, *shape[axis + 1 :])


def combination(d):
    x = converted(any_tile(d), d.pick("uint32", "uint8", "uint64"))
    y, axis = tile_like(d, x.shape, x.dtype), d.rng.randrange(len(x.shape))
    d.uses("combiner")
    if d.chance(0.5):
        text = f"tw.associative_scan(({x} | 1, {y}), {axis}, {_COMPOSE}, reverse={d.chance(0.4)})[1]"
        return d.define(text, x.shape, x.dtype, UNBOUNDED)
    keeps = len(x.shape) == 1 or d.chance(0.4)
    text = d.pick(
        f"tw.reduce(({x} | 1, {y}), {axis}, {_COMPOSE}, {keeps})[1]",
        f"tw.reduce({x} + {y}, {axis}, lambda a, b: a ^ b, {keeps}, commutative=True)",
    )
    return d.define(text, _along(x.shape, axis, *[1] * keeps), x.dtype, UNBOUNDED)


def ranking(d):
    x = number_tile(d)
    axis, is_down = d.rng.randrange(len(x.shape)), d.chance(0.5)
    kind = d.pick("sort", "argsort", "topk", "topk", "argmax") if math.prod(x.shape) <= _LARGEST_SORT else "argmax"
    d.uses(kind)
    if kind == "argmax":
        return d.define(f"tw.argmax({x}, {axis}, True)", _along(x.shape, axis, 1), "int64", x.shape[axis])
    gives_places = kind == "argsort" or (kind == "topk" and d.chance(0.5))
    count = d.rng.randint(1, min(x.shape[axis], 20)) if kind == "topk" else x.shape[axis]
    text = f"tw.{kind}({x}, {axis}, {is_down})"
    if kind == "topk":
        text = f"tw.topk({x}, {count}, {axis}, {is_down})[{int(gives_places)}]"
    dtype, bound = ("int64", x.shape[axis]) if gives_places else (x.dtype, x.bound)
    return d.define(text, _along(x.shape, axis, count), dtype, bound)


def bits(d):
    x, kind = converted(any_tile(d), "int32"), d.pick("histogram", "random numbers", "inline PTX")
    d.uses(kind)
    if kind == "histogram":
        bins = d.pick(1, 5, 16, 200)
        return d.define(f"tw.histogram({x}, {bins})", (bins,), "int32", math.prod(x.shape))
    if kind == "random numbers":
        return d.define(f"tw.randint({tensors.scalar(d)}, {x})", x.shape, "uint32", UNBOUNDED)
    return d.define(f'tw.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [{x}], tw.int32)', x.shape, "int32", 32)
