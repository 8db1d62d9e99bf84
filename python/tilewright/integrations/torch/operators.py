"""Derives a custom op from the signature of a function of the library."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tilewright.integrations.torch import schemas
from tilewright.integrations.torch.gradients import (
    check_not_captured,
    is_differentiated,
    is_plain_autograd,
    is_transformed,
    without_gradient,
)
from tilewright.integrations.torch.registration import define
from tilewright.ops import PermuteHandle
from tilewright.ops.moe.experts import quant_settings
from tilewright.runtime.launch.signature import Signature

_QUANT_CONFIG = ("w1_scale", "w2_scale", "block_shape", "w1_bias", "w2_bias")


class Operator:
    """`function` as `torch.ops.tilewright.<its name>`, with the same parameters.

    It `writes` the parameter of that name. If it has results, `results` takes its arguments by name and gives empty
    tensors in their place. The op `returns` those tensors, flat, with one of no elements for any that is an argument.
    `with_gradient` takes the arguments too, and makes a call that autograd follows, or gives None if it cannot.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *,
        writes: str | None = None,
        results: Callable[..., object] | None = None,
        returns: str = "()",
        one_or_two: Sequence[str] = (),
        with_gradient: Callable[[Mapping[str, Any]], torch.Tensor | None] | None = None,
    ) -> None:
        self._with_gradient = with_gradient
        self._function, self._results, self._writes = inspect.unwrap(function), results, writes
        self._title = f"tilewright.ops.{function.__name__}"
        parameters = inspect.signature(function).parameters
        self._kinds = {
            name: schemas.ONE_OR_TWO if name in one_or_two else schemas.kind_of(each)
            for name, each in parameters.items()
        }
        items = {name: schemas.declared(each, self._kinds[name], name == writes) for name, each in parameters.items()}
        self._fields = {name: tuple(fields) for name, fields in items.items()}
        self._field_names = tuple(field for fields in items.values() for field in fields)
        positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        self._signature = Signature(function.__name__, tuple(parameters), len(positional), defaults)
        self._is_plain = results is None and all(kind == schemas.Kind(kind.types) for kind in self._kinds.values())
        self._returns_one = returns == "Tensor"
        texts = [text for fields in items.values() for text in fields.values()]
        if len(positional) < len(parameters):
            texts.insert(sum(len(items[name]) for name in positional), "*")
        real = self._function if self._is_plain else self._real
        differentiable = with_gradient and (lambda *args, **kwargs: self._differentiable(self._unpacked(args, kwargs)))
        schema = f"({', '.join(texts)}) -> {returns}"
        self._op = define(function.__name__, schema, real, self._fake, self._title, differentiable)

    def call(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
        """The function's call, by way of the op. Dynamo traces this."""
        if not _tensors_in((*args, *kwargs.values())):  # NumPy arrays, while some dispatch mode is on
            return self._function(*args, **kwargs)
        if self._writes and is_transformed():
            check_not_captured(self._title, self._signature.bind(args, kwargs)[self._writes])
        if self._is_plain:
            return self._op(*args, **kwargs)
        arguments = self._signature.bind(args, kwargs)
        if arguments.get("do_cpu_sync"):
            return _untraced(self, args, kwargs)
        arguments = _with_config_spread(arguments)
        fields: dict[str, Any] = {}
        for name, value in arguments.items():
            if value is not None:
                fields.update(zip(self._fields[name], self._kinds[name].pack(value), strict=True))
        made = self._op(**fields)
        if self._results is None:
            return None
        return made if self._returns_one else _filled(self._results(**arguments), list(made), _given(arguments))

    def call_eagerly(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
        """The function's call, as autograd would see the op's."""
        if not is_differentiated(*args, **kwargs):
            return self._function(*args, **kwargs)
        arguments = self._signature.bind(args, kwargs)
        if (result := self._differentiable(arguments)) is not None:
            return result
        config = [getattr(arguments.get("quant_config"), name, None) for name in _QUANT_CONFIG]
        run = functools.partial(torch.no_grad()(self._function), *args, **kwargs)
        return without_gradient(self._title, run, (arguments, config), arguments.get(self._writes or ""))

    def _differentiable(self, arguments: dict[str, Any]) -> torch.Tensor | None:
        if self._with_gradient is None or not is_plain_autograd():
            return None
        return self._with_gradient(_with_config_spread(arguments))

    def _unpacked(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, Any]:
        fields, arguments = dict(zip(self._field_names, args, strict=False), **kwargs), dict(self._signature.defaults)
        for name, own in self._fields.items():
            if own and fields.get(own[0]) is not None:
                arguments[name] = self._kinds[name].unpack(*[fields[field] for field in own])
        return arguments

    def _real(self, *args: object, **kwargs: object) -> object:
        arguments = self._unpacked(args, kwargs)
        return self._flat(self._function(**arguments), arguments)

    def _fake(self, *args: object, **kwargs: object) -> object:
        if self._results is None:
            return None
        arguments = self._unpacked(args, kwargs)
        if arguments.get("do_cpu_sync"):
            raise ValueError(f"do_cpu_sync=True cannot be traced; call tilewright.ops.{self._signature.kernel} for it")
        return self._flat(self._results(**arguments), arguments)

    def _flat(self, results: object, arguments: Mapping[str, object]) -> object:
        if results is None or self._returns_one:
            return results
        given = _given(arguments)
        return [each.new_empty((0,)) if _is_among(each, given) else each for each in _tensors_in(results)]


@torch.compiler.disable(reason="do_cpu_sync=True waits for the GPU, which no graph can do; leave it out")
def _untraced(operator: Operator, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
    return operator.call_eagerly(args, kwargs)


def _with_config_spread(arguments: dict[str, Any]) -> dict[str, Any]:
    """With the attributes of any `quant_config` as the keywords of their names."""
    if arguments.get("quant_config") is None:
        return arguments
    return {**arguments, **quant_settings(arguments["quant_config"], {name: arguments[name] for name in _QUANT_CONFIG})}


def _tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, PermuteHandle):
        return [getattr(value, name) for name in schemas.HANDLE_ARRAYS]
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _given(arguments: Mapping[str, object]) -> list[torch.Tensor]:
    """The arguments that a function hands back among its results."""
    return _tensors_in((arguments.get("out_q"), arguments.get("handle")))


def _is_among(tensor: torch.Tensor, others: list[torch.Tensor]) -> bool:
    return any(tensor is other for other in others)


def _filled(results: object, made: list[torch.Tensor], given: list[torch.Tensor]) -> Any:
    """`results`, with the tensors that the op has `made` in place of the empty ones."""
    if isinstance(results, PermuteHandle):
        arrays = {name: _filled(getattr(results, name), made, given) for name in schemas.HANDLE_ARRAYS}
        return results if _is_among(results.slots, given) else dataclasses.replace(results, **arrays)
    if isinstance(results, tuple):
        return tuple([_filled(item, made, given) for item in results])
    if results is None:
        return None
    tensor = made.pop(0)
    return results if _is_among(results, given) else tensor
