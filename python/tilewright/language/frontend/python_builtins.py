"""What Python's own functions mean when they are given scalars, tiles or tensors."""

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, get_args

import numpy as np

from tilewright.language import messages, values
from tilewright.language.builtins import elementwise, ranges, reductions
from tilewright.language.builtins.tensors import ListOfTensors, Tensor
from tilewright.language.frontend import comparisons
from tilewright.language.frontend.expressions import Evaluator
from tilewright.language.objects import cells
from tilewright.language.trace import Traced, error
from tilewright.language.values import Value, as_value
from tilewright_dialect.dtypes import BOOL, INT64

_NO_DEFAULT = object()


def _is_number(thing: object) -> bool:
    return isinstance(thing, Value | numbers.Real | np.bool_)


def _extreme(function: Callable[..., Any], evaluator: Evaluator, *args: Any, key: Any = None, **options: Any) -> Any:
    """`min` or `max`. Of equals, and beside a NaN, Python keeps the earlier."""
    is_max = function is max
    if len(args) == 1 and isinstance(args[0], Value) and key is None:
        return (reductions.max if is_max else reductions.min)(args[0], axis=0)
    items = evaluator.items(args[0]) if len(args) == 1 else list(args)
    keys = items if key is None else [evaluator.call(key, [item], {}) for item in items]
    if not items:
        return function(items, **options)
    if cells.first_traced(keys) is None:
        return items[evaluator.heap.run(function, range(len(keys)), key=keys.__getitem__)]

    def better(best: tuple[Any, Any], other: tuple[Any, Any]) -> tuple[Any, Any]:
        is_better = operator.gt if is_max else operator.lt
        if key is not None or not (_is_number(best[0]) and _is_number(other[0])):
            wins = evaluator.truth(comparisons.compare(evaluator.heap, is_better, other[0], best[0]))
            return evaluator.choose(wins, lambda: other, lambda: best)
        old, new = values.operand(best[0]), values.operand(other[0])
        if not isinstance(old, Value) and not isinstance(new, Value):
            chosen = function(old, new)
        elif values.common_dtype(old, new).is_float and not (values.shape_of(old) or values.shape_of(new)):
            chosen = values.select(is_better(new, old), new, old)
        else:
            chosen = (elementwise.maximum if is_max else elementwise.minimum)(old, new)
        return chosen, chosen

    return functools.reduce(better, zip(keys, items, strict=True))[1]


def _quantifier(function: Callable[..., Any], evaluator: Evaluator, items: Any, /) -> Any:
    """`any` or `all`."""
    is_any = function is any
    if isinstance(items, Value):
        return (reductions.any if is_any else reductions.all)(items)
    if isinstance(items, Iterator):
        return evaluator.quantify(items, evaluator.truth, is_any)
    if cells.first_traced([items]) is None:
        return evaluator.heap.run(function, items)
    return functools.reduce(operator.or_ if is_any else operator.and_, map(evaluator.truth, evaluator.items(items)))


def _sum(evaluator: Evaluator, items: Any, /, start: Any = 0) -> Any:
    if not isinstance(items, Value):
        return evaluator.heap.run(sum, items, start)
    total = reductions.sum(items, 0, dtype=None if items.dtype == BOOL else items.dtype)
    return total if type(start) is int and start == 0 else start + total


def _kinds(classes: object) -> list[object]:
    several = classes if isinstance(classes, tuple) else get_args(classes)
    return [kind for each in several for kind in _kinds(each)] if several else [classes]


def _isinstance(evaluator: Evaluator, thing: object, classes: Any, /) -> bool:
    """A scalar stands for a number of Python's or of NumPy's, and a tensor for any library's: no answer suits all."""
    stands_for: tuple[type, ...] = ()
    if isinstance(thing, Value) and not thing.shape:
        stands_for = (numbers.Number, np.generic)
    elif isinstance(thing, Value | Tensor):
        stands_for = (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray))
    elif isinstance(thing, messages.Message | ranges.Range):
        return issubclass(str if isinstance(thing, messages.Message) else range, classes)
    if any(isinstance(kind, type) and issubclass(kind, stands_for) for kind in _kinds(classes)):
        _refuse_type(thing)
    return isinstance(thing, classes)


def _refuse_type(thing: object) -> NoReturn:
    raise error(
        "a run-time value has no Python type or identity",
        cause=f"it is {thing!r}",
        remedy="test its .dtype, its .shape or `is None`, or say which case it is with a tw.Const",
    )


def _of_constants(function: Callable[..., Any], evaluator: Evaluator, *args: object) -> Any:
    if args and isinstance(args[0], Traced):
        _refuse_type(args[0])
    return evaluator.heap.run(function, *args)


def _hasattr(evaluator: Evaluator, owner: object, name: str, /) -> bool:
    if isinstance(owner, Traced):
        return name in owner.public
    return _getattr(evaluator, owner, name, _NO_DEFAULT) is not _NO_DEFAULT


def _getattr(evaluator: Evaluator, owner: object, name: str, /, *default: object) -> object:
    if default and isinstance(owner, Traced) and owner.public and name not in owner.public:
        return default[0]
    try:
        return evaluator.attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _needs_a_frame(name: str, evaluator: Evaluator, *args: object) -> NoReturn:
    raise error(
        f"{name}() is not supported in a kernel",
        cause="a kernel's variables are not those of a Python frame",
        remedy="name the variables, or keep them in a dict",
    )


def _of_an_object(function: Callable[..., Any], evaluator: Evaluator, *args: object) -> Any:
    return _of_constants(function, evaluator, *args) if args else _needs_a_frame(function.__name__, evaluator)


# Used in place of the key whatever its arguments, and given the interpreter first.
ALWAYS: dict[object, Callable[..., Any]] = {
    **{function: functools.partial(_extreme, function) for function in (min, max)},
    **{function: functools.partial(_quantifier, function) for function in (any, all)},
    **{function: functools.partial(_of_constants, function) for function in (type, id)},
    **{function: functools.partial(_of_an_object, function) for function in (vars, dir)},
    **{function: functools.partial(_needs_a_frame, function.__name__) for function in (locals, globals, eval, exec)},
    sum: _sum,
    isinstance: _isinstance,
    hasattr: _hasattr,
    getattr: _getattr,
    bool: lambda evaluator, thing=False: evaluator.truth(thing),
    operator.is_: lambda evaluator, left, right: comparisons.identical(evaluator.heap, left, right),
    operator.is_not: lambda evaluator, left, right: not comparisons.identical(evaluator.heap, left, right),
}


def _len(thing: Any) -> Any:
    if isinstance(thing, ListOfTensors):
        return thing.length
    return thing.extent(0) if isinstance(thing, Tensor) else len(thing)


def _whole(rounding: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Python's roundings give integers."""
    return lambda x: rounding(x).to(INT64)


def _print(*things: object, **options: object) -> NoReturn:
    raise error(
        "print() cannot show run-time values",
        cause="it runs while the kernel is compiled",
        remedy="use tw.device_print",
    )


_MATHEMATICS = (
    "isnan",
    "isinf",
    "isfinite",
    "sqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "erf",
)

# Used in place of the key when any argument holds something that exists only at run time.
ON_TRACED: dict[object, Callable[..., Any]] = {
    len: _len,
    range: ranges.range,
    int: lambda x: as_value(x).to(INT64),
    float: lambda x: values.real(as_value(x)),
    str: messages.formatted,
    repr: lambda thing: messages.formatted(thing, "!r"),
    format: lambda thing, style="": messages.formatted(thing, "", style),
    str.format: messages.filled,
    print: _print,
    round: _whole(elementwise.round),
    math.floor: _whole(elementwise.floor),
    math.ceil: _whole(elementwise.ceil),
    **{getattr(math, name): getattr(elementwise, name) for name in _MATHEMATICS},
}
