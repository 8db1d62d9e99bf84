"""What Python's own functions mean when they are given scalars, tiles or tensors."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from tilewright.language import elementwise, ranges, reductions, values
from tilewright.language.tensors import Tensor
from tilewright.language.trace import Traced, error
from tilewright.language.values import Value, as_value
from tilewright_dialect.dtypes import INT64


def _fold(name: str, pairwise: Callable[[Any, Any], Any], reduction: Callable[[Any], Any]) -> Callable[..., Any]:
    def fold(*arguments: Any) -> Any:
        items = arguments[0] if len(arguments) == 1 else arguments
        if isinstance(items, Value):
            return reduction(items)
        return functools.reduce(pairwise, items)

    fold.__qualname__ = name
    return fold


def _quantifier(combine: Callable[[Any, Any], Any], reduction: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def quantify(items: Iterable[Any]) -> Any:
        if isinstance(items, Value):
            return reduction(items)
        return functools.reduce(combine, map(values.truth, items))

    return quantify


def _len(thing: Any) -> Any:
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


def contains(container: Any, item: Any) -> Any:
    """`item in container`."""
    if isinstance(container, Traced):
        raise error(
            "`in` takes a tuple or a list", cause=f"it is given {container!r}", remedy="use tw.any(tile == item)"
        )
    if not isinstance(item, Value) and not (
        isinstance(container, tuple | list) and any(isinstance(member, Value) for member in container)
    ):
        return item in container
    if isinstance(container, range) and container.step == 1:
        return (item >= container.start) & (item < container.stop)
    return functools.reduce(operator.or_, (item == member for member in container), False)


_MATHEMATICS = ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "erf")

# Used in place of the key when any argument holds something that exists only at run time.
ON_TRACED: dict[object, Callable[..., Any]] = {
    min: _fold("min", elementwise.minimum, functools.partial(reductions.min, axis=0)),
    max: _fold("max", elementwise.maximum, functools.partial(reductions.max, axis=0)),
    any: _quantifier(operator.or_, reductions.any),
    all: _quantifier(operator.and_, reductions.all),
    len: _len,
    range: ranges.range,
    int: lambda x: as_value(x).to(INT64),
    float: lambda x: values.real(as_value(x)),
    bool: values.truth,
    print: _print,
    round: _whole(elementwise.round),
    math.floor: _whole(elementwise.floor),
    math.ceil: _whole(elementwise.ceil),
    **{getattr(math, name): getattr(elementwise, name) for name in _MATHEMATICS},
}
