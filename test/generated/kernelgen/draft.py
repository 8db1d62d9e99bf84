"""A kernel that is being written: its lines, its arguments, and what is in scope."""

import copy
import itertools
import math
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelgen.model_values import dtype_named

SMALL = 8  # whole numbers up to this are exact in every type
UNBOUNDED = 1 << 64
FP8 = ("float8_e4m3fn", "float8_e5m2")
FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
ATOMIC = (*FLOATS, "int32", "int64", "uint32", "uint64")

_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 16, 24, 32, 32, 33, 40, 48, 64, 64, 100, 112, 128, 200, 256, 512, 1000)


def itemsize(dtype):
    return dtype_named(dtype).itemsize


def as_tuple(items):
    items = list(items)
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


@dataclass(eq=False)
class Tile:
    """`bound` is a guess at the largest magnitude. The model has the last word on whether results are exact."""

    text: str
    shape: tuple[int, ...]
    dtype: str
    bound: int = SMALL
    is_used: bool = False

    def __str__(self):
        self.is_used = True
        return self.text


@dataclass(frozen=True)
class Scalar:
    """An int64 from 0 to about `most`. `is_uniform` if all blocks of a cluster agree on it."""

    text: str
    most: int
    is_uniform: bool = True

    def __str__(self):
        return self.text


@dataclass(frozen=True)
class Memory:
    """A tensor or a view, of about `shape`; of exactly that if `is_static`."""

    text: str
    shape: tuple[int, ...]
    dtype: str
    is_shared: bool = False
    is_static: bool = False
    is_writable: bool = False
    bound: int = SMALL

    def __str__(self):
        return self.text


@dataclass
class Scope:
    tiles: list[Tile] = field(default_factory=list)
    totals: list[Tile] = field(default_factory=list)  # tiles that inner scopes may assign to
    scalars: list[Scalar] = field(default_factory=list)
    memories: list[Memory] = field(default_factory=list)
    trips: list[Scalar] = field(default_factory=list)  # together they number each run of the scope, in any block
    kinds: set[str] = field(default_factory=set)  # of the constructs around it
    can_jump: bool = False

    def inner(self):
        return Scope(**{name: copy.copy(value) for name, value in vars(self).items()})


class Draft:
    def __init__(self, rng, target):
        self.rng, self.target = rng, target
        self.lines, self.arguments, self.features = [], {}, set()
        self.scope, self.depth, self.owner = Scope(), 1, None
        self.largest_tile = rng.choice((256, 1024, 2048, 4096))
        self.tidiness = rng.choice((0.5, 0.8, 0.95, 1))  # how often things are aligned and regular
        self._emphasis = {}
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.rng.random() < probability

    def is_odd(self):
        return not self.chance(self.tidiness)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def favoured(self, weights):
        """As `weighted`, but each kernel has tastes of its own, so that rare things meet."""
        tastes = {kind: self._emphasis.setdefault(kind, self.pick(0.1, 0.1, 1, 1, 5)) for kind in weights}
        return self.weighted({kind: weight * tastes[kind] for kind, weight in weights.items()})

    def uses(self, *features):
        self.features.update(features)

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def argument(self, prefix, value):
        self.arguments[name := self.name(prefix)] = value
        return name

    def hidden(self, number):
        """A number that the compiler does not know."""
        known = [name for name, value in self.arguments.items() if isinstance(value, int) and value == number]
        return known[0] if known else self.argument("n", number)

    def define(self, text, shape, dtype, bound=SMALL):
        self.line(f"{(name := self.name('x'))} = {text}")
        self.scope.tiles.append(tile := Tile(name, tuple(shape), dtype, bound))
        self.uses(f"type {dtype}", f"rank {len(shape)}")
        if any(extent & extent - 1 for extent in shape):
            self.uses("extent not a power of two")
        return tile

    @contextmanager
    def block(self, header):
        self.line(header)
        outer, length = self.scope, len(self.lines)
        self.scope, self.depth = outer.inner(), self.depth + 1
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.scope, self.depth = outer, self.depth - 1

    def run_number(self):
        """A scalar that differs between any two runs of this scope."""
        text, count = "0", 1
        for trip in self.scope.trips:
            text = f"({text} * {trip.most + 1} + {trip})" if text != "0" else trip.text
            count *= trip.most + 1
        return Scalar(text, count - 1, is_uniform=False)

    @property
    def fp8(self):
        return () if self.target == "sm_80" else FP8

    def dtype(self):
        return self.pick(*FLOATS * 4, *INTEGERS, "int32", "int32", "bool", *self.fp8)

    def shape(self, rank=None):
        rank = rank or self.weighted({1: 5, 2: 12, 3: 3, 4: 1, 5: 1})
        tidy = not self.is_odd()
        while True:
            shape = [self.pick(*_EXTENTS[: 8 if rank - axis > 2 else None]) for axis in range(rank)]
            if math.prod(shape) <= self.largest_tile and not (tidy and shape[-1] % 8):
                return tuple(shape)
