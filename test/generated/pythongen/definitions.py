"""What a program may use from its module. It gets the imports and definitions that it names."""

import ast
import re

_SOURCE = """
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import io
import itertools
import math
import operator
import random
import types
import typing
import weakref
import numpy as np

SIZE = 3
TABLE = (4, -1, 7)
SETTINGS = {"scale": 2, "steps": [1, 2]}
HISTORY = [0, 0]
Pair = collections.namedtuple("Pair", "lo hi")

class Mode(enum.IntEnum):
    FIRST = 0
    SECOND = 1

class Span(typing.NamedTuple):
    lo: int
    hi: int = 5
    def width(self):
        return self.hi - self.lo

@dataclasses.dataclass
class Stats:
    total: int
    count: int = 0
    last: list = dataclasses.field(default_factory=lambda: [0, 1])
    def add(self, value):
        if value < 0:
            return 0
        self.total += value
        self.count += 1
        self.last[0] = value
        return self.count

@dataclasses.dataclass(frozen=True, order=True)
class Point:
    row: int
    col: int
    def __add__(self, other):
        return Point(self.row + other.row, self.col + other.col)

@dataclasses.dataclass(slots=True)
class Window:
    start: int
    size: int
    def __post_init__(self):
        self.size = abs(self.size) + 1

class Cursor:
    __slots__ = ("at", "step")
    def __init__(self, at, step=1):
        self.at, self.step = at, step
    def advance(self):
        self.at += self.step
        return self.at

class Gauge:
    limit = 6
    def __init__(self, level):
        self.__level = level
    @property
    def level(self):
        return self.__level
    @level.setter
    def level(self, value):
        if value > self.limit:
            value = self.limit
        self.__level = value
    @functools.cached_property
    def first(self):
        return self.level + 1
    @classmethod
    def full(cls):
        return cls(cls.limit)
    @staticmethod
    def half(value):
        return value // 2

class Meter(Gauge):
    limit = 9
    def __init__(self, level):
        super().__init__(level + 1)

class Tally:
    count = 0
    shared = [1, 2]
    def bump(self, by):
        self.count += by
        return self.count

class Vector:
    def __init__(self, *items):
        self.items = list(items)
    def __getitem__(self, at):
        return self.items[at]
    def __setitem__(self, at, value):
        self.items[at] = value
    def __len__(self):
        return len(self.items)
    def __iter__(self):
        return iter(self.items)
    def __iadd__(self, value):
        self.items[0] += value
        return self
    def __call__(self, value):
        return self.items[-1] - value
    def __bool__(self):
        return self.items[0] > 0
    def __eq__(self, other):
        return self.items[0] == other.items[0]

class Countdown:
    def __init__(self, left):
        self.left = left
    def __iter__(self):
        return self
    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return self.left

class Ledger:
    def __init__(self, table):
        self.table, self.values, self.get = table, table.values(), table.get
        self.proxy, self.chain = types.MappingProxyType(table), collections.ChainMap(table)
        self.reader = map(table.get, itertools.repeat("p"))

class Node:
    def __init__(self, value, next=None):
        self.value, self.next = value, next
    def closed(self):
        self.next = self
        return self
    def weak(self):
        return weakref.ref(self)()

class Record(dict):
    __setattr__ = dict.__setitem__
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

class Logged:
    def __init__(self, p):
        vars(self).update(p=p, q=0)
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        super().__setattr__("q", self.q + 1)

class Twice:
    def __get__(self, owner, kind):
        return 2 * owner.q % 17
    def __set__(self, owner, value):
        owner.q = value

class Doubling:
    p = Twice()
    def __init__(self, p):
        self.p = p

def bump_safely(items):
    try:
        items[0] += 1
    except IndexError:
        pass

def accumulator(total):
    def add(amount=1):
        nonlocal total
        total += amount
        return total
    return add

def remembering(first):
    def swap(value, memory=[first]):
        memory[0], value = value, memory[0]
        return value
    return swap

def counted(first):
    def function(value):
        function.calls += 1
        return value + function.calls
    function.calls = first
    return function

def ticket():
    ticket.number = getattr(ticket, "number", 0) + 1
    return ticket.number

def strides(start, step):
    for _ in range(3):
        yield start
        start += step

def running_total(total):
    while True:
        total += (yield total) or 1

def positives(items):
    yield from (item for item in items if item > 0)

def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)
    return wrapper

@doubled
def weigh(first, /, *rest, scale=1, **named):
    return (first + sum(rest)) * scale - sum(named.values())

@functools.cache
def square(value):
    return value * value % 11

def triangle(value, depth):
    return value if depth <= 0 else depth + triangle(value - 1, depth - 1)

def find(items, wanted):
    for at, item in enumerate(items):
        if item >= wanted:
            return at
    return -1

def ordered(a, b):
    if a > b:
        return b, a
    return a, b
"""


def _name(node):
    if isinstance(node, ast.Import):
        return node.names[0].asname or node.names[0].name
    return node.targets[0].id if isinstance(node, ast.Assign) else node.name


_DEFINITIONS = {_name(node): ast.unparse(node) for node in ast.parse(_SOURCE).body}


def needed_by(source):
    words, needed = set(re.findall(r"\w+", source)), []
    for name, text in reversed(_DEFINITIONS.items()):
        if name in words:
            words.update(re.findall(r"\w+", text))
            needed.insert(0, text)
    return needed
