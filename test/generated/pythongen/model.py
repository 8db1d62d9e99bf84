"""Stands in for `tilewright` while CPython runs a program. It promises only what docs/language.md does.

A scalar is a real `int`, so that hashing, `in`, `sorted` and the rest are Python's own. It adds only a width.
"""

import builtins
import operator
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
from kernelgen.case import ArraySpec, Case
from kernelgen.draft import INTEGERS
from kernelgen.model_values import Unspecified

LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}
_MOST_LINES = 3000


def fits(number, dtype):
    return LIMITS[dtype][0] <= number <= LIMITS[dtype][1]


def _width(dtype):
    return (LIMITS[dtype][1] - LIMITS[dtype][0]).bit_length()


def _wrapped(number, dtype):
    return (int(number) - LIMITS[dtype][0]) % (1 << _width(dtype)) + LIMITS[dtype][0]


def promoted(*dtypes):
    """The narrowest type that holds them all, if there is one."""
    holding = [each for each in INTEGERS if all(fits(end, each) for dtype in dtypes for end in LIMITS[dtype])]
    return min(holding, key=_width, default=None)


def _result_type(*operands):
    tiers = ([each.dtype for each in operands if isinstance(each, kind)] for kind in (Tile, Scalar))
    if dtype := promoted(*next(filter(None, tiers), ["int64"])):
        return dtype
    raise Unspecified("the operands have no common type")


def _each(function, *operands):
    """`function` of each element's operands, as a tile if one of them is."""
    if not (lengths := [len(each) for each in operands if isinstance(each, Tile)]):
        return function(*operands)
    return Tile(map(function, *(each if isinstance(each, Tile) else [each] * lengths[0] for each in operands)))


def _modular(function, *operands):
    dtype = _result_type(*operands)
    return _each(lambda *numbers: Scalar(function(*map(int, numbers)), dtype), *operands)


def _by_value(function, a, b):
    dtype = _result_type(a, b)

    def element(left, right):
        exact = function(int(left), int(right))
        if not fits(exact, dtype) and any(getattr(each, "dtype", dtype) != dtype for each in (a, b)):
            raise Unspecified("a result is too large for the narrower of two types")
        return Scalar(exact, dtype)

    return _each(element, a, b)


def _chosen(function, *operands):
    """One of the last two operands, saturated."""
    dtype = _result_type(*operands[-2:])

    def element(*numbers):
        exact = int(function(*numbers))
        return Scalar(min(max(exact, LIMITS[dtype][0]), LIMITS[dtype][1]), dtype, exact)

    return _each(element, *operands)


def cdiv(a, b):
    divide = partial(_by_value, lambda left, right: right and -(-left // right))
    return divide(a, b) if isinstance(a, _Typed) or isinstance(b, _Typed) else -(-a // b)


_OPERATORS = {
    **{name: partial(_modular, getattr(operator, f"__{name}__")) for name in ("add", "sub", "mul", "and", "or", "xor")},
    "floordiv": partial(_by_value, lambda a, b: b and a // b),
    "mod": partial(_by_value, lambda a, b: b and a % b),
    "lshift": partial(_by_value, lambda a, count: a << count if 0 <= count < 64 else 0),
    "rshift": partial(_by_value, lambda a, count: a >> (count if 0 <= count < 64 else 64)),
}


class _Typed:
    def __neg__(self):
        return _modular(operator.neg, self)

    def __invert__(self):
        return _modular(operator.invert, self)

    def __abs__(self):
        return _modular(abs, self)


def _define_operator(name, function):
    def method(a, b):
        return function(a, b) if isinstance(a, int | Tile) and isinstance(b, int | Tile) else NotImplemented

    setattr(_Typed, f"__{name}__", method)
    setattr(_Typed, f"__r{name}__", lambda a, b: method(b, a))


for _name, _function in _OPERATORS.items():
    _define_operator(_name, _function)


class Scalar(_Typed, int):
    """`unsaturated` is what a choice gives when it is converted straight to a wider type."""

    def __new__(cls, number, dtype="int64", unsaturated=None):
        self = super().__new__(cls, _wrapped(number, dtype))
        self.dtype, self.unsaturated = dtype, int(self) if unsaturated is None else unsaturated
        return self

    def to(self, dtype):
        if _width(dtype) <= _width(self.dtype):
            return Scalar(self, dtype)
        if self.unsaturated != self and not fits(self.unsaturated, dtype):
            raise Unspecified("the wider type lacks the chosen value too")
        return Scalar(self.unsaturated, dtype)


class Tile(_Typed):
    """Of one axis."""

    def __init__(self, elements):
        self.elements = list(elements)

    @property
    def dtype(self):
        return self.elements[0].dtype

    def __len__(self):
        return len(self.elements)

    def __getitem__(self, key):
        return Tile(self.elements[key]) if isinstance(key, slice) else self.elements[key]

    def __lt__(self, other):
        return _each(operator.lt, self, other)

    def __ge__(self, other):
        return _each(operator.ge, self, other)

    def to(self, dtype):
        return Tile(element.to(dtype) for element in self)


class Tensor:
    """A constant index means what it does in NumPy. A scalar below zero lies before the tensor."""

    def __init__(self, array):
        self.array, self.dtype, self.shape = array, array.dtype.name, tuple(map(Scalar, array.shape))

    def __len__(self):
        return len(self.array)

    def _view(self, key):
        array, axis = self.array, 0
        for item in key if isinstance(key, tuple) else (key,):
            before, extent = (slice(None),) * axis, array.shape[axis]
            if isinstance(item, slice):
                ends = (max(end, 0) if isinstance(end, Scalar) else end for end in (item.start, item.stop))
                array, axis = array[*before, slice(*ends)], axis + 1
            elif (0 if isinstance(item, Scalar) else -extent) <= item < extent:
                array = array[*before, int(item), ...]
            else:
                array = np.zeros(array.shape[:axis] + array.shape[axis + 1 :], array.dtype)
        return array

    def __getitem__(self, key):
        view = self._view(key)
        return Tensor(view) if view.ndim else Scalar(view, self.dtype)

    def __setitem__(self, key, number):
        if not fits(number, self.dtype):
            raise Unspecified("Python's integer has outgrown the kernel's")
        self._view(key)[...] = int(number)


def _load(tensor, coords, shape):
    places = range(coords[0], int(coords[0]) + shape[0])
    return Tile(Scalar(tensor.array[at] if 0 <= at < len(tensor) else 0, tensor.dtype) for at in places)


def _store(tensor, coords, tile):
    for at, element in enumerate(tile, int(coords[0])):
        if 0 <= at < len(tensor):
            tensor[at] = element


def _stand_in(block):
    return SimpleNamespace(
        **{name: name for name in INTEGERS},
        Const=object,
        kernel=lambda **options: lambda function: function,
        block_id=lambda axis: Scalar(block),
        range=lambda *bounds, stages=1: range(*bounds),
        static_range=range,
        load=_load,
        store=_store,
        full=lambda shape, number, dtype: Scalar(number, dtype),
        arange=lambda stop: Tile(map(Scalar, range(stop))),
        cdiv=cdiv,
        minimum=partial(_chosen, min),
        maximum=partial(_chosen, max),
        where=partial(_chosen, lambda condition, a, b: a if condition else b),
    )


@contextmanager
def _bounded(file):
    """Ends a program that runs for long, as one may whose loop has lost its exit."""
    lines, outer = iter(range(_MOST_LINES)), sys.gettrace()

    def count(frame, event, argument):
        if next(lines, None) is None:
            raise Unspecified("the program runs for too long")
        return count

    sys.settrace(lambda frame, event, argument: count if frame.f_code.co_filename == file else None)
    try:
        yield
    finally:
        sys.settrace(outer)


def _run(code, block, arguments):
    def imported(name, *rest):
        return _stand_in(block) if name == "tilewright" else __import__(name, *rest)

    names = {"__name__": "program", "__builtins__": vars(builtins) | {"__import__": imported}}
    exec(code, names)
    with _bounded(code.co_filename):
        names["generated"](*arguments)


class Program(Case):
    """Each block has inputs of its own, so one compilation takes many paths. Each starts from a fresh module."""

    assembles = False

    def expected(self):
        storages, code = self.storages(), compile(self.source, "<program>", "exec")
        arguments = [
            Tensor(each.view(storages[each])) if isinstance(each, ArraySpec) else Scalar(each)
            for each in self.arguments.values()
        ]
        for block in range(self.blocks):
            _run(code, block, arguments)
        return storages
