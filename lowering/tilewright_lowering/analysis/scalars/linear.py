"""Integers as sums of unknowns, each with a range and a known factor."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from mlir import ir


@dataclass(eq=False)
class Unknown:
    """`scope` is the block in each run of which it may take a new value."""

    low: int
    high: int
    factor: int = 1
    scope: ir.Block | None = None
    per_warp: bool = False
    remainder_of: "tuple[Linear, int] | None" = None
    least_advance: int = 1  # of a loop's counter, from one iteration to the next

    @cached_property
    def advance(self) -> "Unknown":
        """How far a loop's counter has moved since some earlier iteration."""
        return Unknown(self.least_advance, 1 << 62, scope=self.scope)

    @cached_property
    def twin(self) -> "Unknown":
        """An independent unknown with the same range: this one's value in another warp."""
        return Unknown(self.low, self.high, self.factor, self.scope)


@dataclass(frozen=True)
class Linear:
    constant: int = 0
    terms: frozenset[tuple[Unknown, int]] = frozenset()

    @staticmethod
    def of(unknown: Unknown) -> "Linear":
        return Linear(unknown.low) if unknown.low == unknown.high else Linear(0, frozenset({(unknown, 1)}))

    @staticmethod
    def _collect(constant: int, terms: Iterable[tuple[Unknown, int]]) -> "Linear":
        total: dict[Unknown, int] = {}
        for unknown, coefficient in terms:
            total[unknown] = total.get(unknown, 0) + coefficient
        return Linear(constant, frozenset(term for term in total.items() if term[1]))

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        return Linear._collect(self.constant + other.constant, (*self.terms, *other.terms))

    def __sub__(self, other: "Linear | int") -> "Linear":
        return self + other * -1

    def __mul__(self, factor: int) -> "Linear":
        return self.mapped(lambda n: n * factor)

    def mapped(self, change: Callable[[int], int]) -> "Linear":
        """With `change` applied to the constant and to every coefficient."""
        return Linear._collect(change(self.constant), ((unknown, change(n)) for unknown, n in self.terms))

    def in_another_warp(self) -> "Linear":
        return Linear(self.constant, frozenset((u.twin if u.per_warp else u, n) for u, n in self.terms))

    def coefficient(self, unknown: Unknown) -> int:
        return next((n for u, n in self.terms if u is unknown), 0)

    @property
    def unknowns(self) -> list[Unknown]:
        return [unknown for unknown, _ in self.terms]

    @property
    def bounds(self) -> tuple[int, int]:
        ends = [(u.low * n, u.high * n) for u, n in self.terms]
        return self.constant + sum(map(min, ends)), self.constant + sum(map(max, ends))

    @property
    def step(self) -> int:
        """Any two values differ by a multiple of this; 0 for a constant."""
        return math.gcd(*(unknown.factor * n for unknown, n in self.terms))

    @property
    def factor(self) -> int:
        """Every value is a multiple of this; 0 for zero."""
        return math.gcd(self.step, self.constant)
