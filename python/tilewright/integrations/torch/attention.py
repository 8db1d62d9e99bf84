"""Attention as custom ops, with its gradient. All of the library's calls come down to one record and these ops."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from tilewright.integrations.torch.constants import decoded, encoded
from tilewright.integrations.torch.gradients import is_plain_autograd, without_gradient
from tilewright.integrations.torch.registration import define, needs_op
from tilewright.ops.attention.backward import Gradients, backward
from tilewright.ops.attention.launch import attention
from tilewright.ops.attention.problem import Attention
from tilewright.ops.attention.variant import Functions
from tilewright.runtime.launch.replay import allocated, replayed

_SETTINGS = {
    "aux_tensors": "Tensor[]",
    **dict.fromkeys(["is_cache", "deterministic", "rotary_interleaved"], "bool"),
    **dict.fromkeys(["length", "max_seqlen_q", "max_seqlen_k", "left", "right"], "SymInt?"),
    "softmax_scale": "float?",
    "softcap": "float",
    "num_splits": "int",
    "functions": "str",
}
_TENSORS = Attention._fields.index("aux_tensors")  # the fields before it
_DIFFERENTIABLE = ("q", "k", "v", "learnable_sink")  # the first fields
_TITLE = "this call of Tilewright's attention"


def _schema(*written: str) -> str:
    types = _SETTINGS | {name: f"Tensor({name}!)" for name in written}
    return ", ".join(f"{types.get(name, 'Tensor?')} {name}" for name in Attention._fields)


@torch.compiler.assume_constant_result
def _text(functions: object) -> str:
    return json.dumps(functions)


@functools.cache
def _functions(text: str) -> Functions:
    return decoded(json.loads(text)) if text else Functions()


def _call_of(fields: tuple[Any, ...]) -> Any:
    """The last field is the user's functions, or in an op the text that names them."""
    return Attention(*fields[:-1])._replace(functions=_functions(last) if isinstance(last := fields[-1], str) else last)


def _for_op(*values: Any) -> tuple[Any, ...]:
    """Naming a function keeps it alive, so an eager call, whose lambdas may be new each time, does not do this."""
    if not isinstance(functions := values[-1], Functions):
        return values
    is_flex = functions.score_mod is not None or functions.mask_mod is not None
    return *values[:-1], _text(encoded(functions)) if is_flex else ""


def _forward(*fields: Any) -> tuple[Any, Any]:
    return attention(*_call_of(fields))


def _fake_forward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: object) -> tuple[torch.Tensor, torch.Tensor]:
    *batch, tokens, heads, _ = q.shape
    out = q.new_empty((*batch, tokens, heads, v.shape[-1]), dtype=q.dtype if q.itemsize > 1 else torch.bfloat16)
    return out, q.new_empty((*batch, heads, tokens), dtype=torch.float32)


def _fake_backward(results: list[torch.Tensor], grad_lse: object, wanted: list[int], *fields: Any) -> list[Any]:
    return [fields[position].new_empty(fields[position].shape) for position in wanted]


def _backward(results: list[torch.Tensor], grad_lse: torch.Tensor | None, wanted: list[int], *fields: Any) -> list[Any]:
    call, (out, lse, grad) = _call_of(fields), results
    grad = grad if grad.stride(-1) == 1 and 0 not in grad.stride() else grad.contiguous()
    gradients = list(_launch_backward(out, lse, grad, grad_lse, wanted, *call))
    if 3 in wanted:
        gradients[-1] = gradients[-1].movedim(-2, 0).flatten(1).sum(1).to(call.learnable_sink.dtype)
    return gradients


@replayed
def _launch_backward(
    out: torch.Tensor, lse: torch.Tensor, grad: torch.Tensor, grad_lse: Any, wanted: list[int], *fields: Any
) -> tuple[torch.Tensor, ...]:
    """Those of `Gradients` that are wanted."""
    likes = *fields[:3], lse
    made = {place: allocated(likes[place].new_empty(likes[place].shape), is_result=True) for place in wanted}
    backward(Attention(*fields), out, lse, grad, grad_lse, Gradients(*map(made.get, range(len(likes)))))
    return tuple(made.values())


def _run(function: Callable[..., Any], like: torch.Tensor, *values: Any) -> Any:
    return _OPS[function](*_for_op(*values)) if needs_op(like) else function(*values)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, *fields: Any) -> tuple[torch.Tensor, torch.Tensor]:
        out, lse = _run(_forward, fields[0], *fields)
        ctx.save_for_backward(out, lse, *fields[:_TENSORS], *fields[_TENSORS])
        ctx.settings = fields[_TENSORS + 1 :]
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: FunctionCtx, grad: torch.Tensor | None, grad_lse: torch.Tensor | None) -> tuple[Any, ...]:
        out, lse, *tensors = ctx.saved_tensors
        fields = *tensors[:_TENSORS], tensors[_TENSORS:], *ctx.settings
        wanted = [position for position, is_wanted in enumerate(ctx.needs_input_grad) if is_wanted]
        results = [out, lse, torch.zeros_like(out) if grad is None else grad]
        gradients = _run(_backward, out, results, grad_lse, wanted, *fields)
        return tuple(map(dict(zip(wanted, gradients, strict=True)).get, range(len(fields))))


def _with_gradient(*fields: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    """None unless there is a gradient for all that requires one."""
    call = _call_of(fields)
    has_others = torch._C._any_requires_grad(*fields[len(_DIFFERENTIABLE) : _TENSORS], *call.aux_tensors)
    is_inference = call.is_cache or call.block_table is not None or call.lengths is not None or call.q.itemsize == 1
    lacks_slope = call.functions.score_mod is not None and call.functions.score_grad is None
    if is_inference or lacks_slope or has_others or not is_plain_autograd():
        return None
    return _Attention.apply(*fields)


_RESULTS = "(Tensor, Tensor)"
_OPS = {
    _forward: define("attention", f"({_schema()}) -> {_RESULTS}", _forward, _fake_forward, _TITLE, _with_gradient),
    _backward: define(
        "attention_backward",
        f"(Tensor[] results, Tensor? grad_lse, int[] wanted, {_schema()}) -> Tensor[]",
        _backward,
        _fake_backward,
        "the backward pass of attention",
    ),
}
_READING = _OPS[_forward]
_APPENDING = define("attention_append", f"({_schema('k', 'v')}) -> {_RESULTS}", _forward, _fake_forward, _TITLE)


class AttentionOperator:
    """What `traceable` calls in place of `attention`."""

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, object]) -> object:
        """Dynamo traces this."""
        call = Attention(*args)
        if not isinstance(call.q, torch.Tensor):  # NumPy arrays, while some dispatch mode is on
            return attention(*args)
        op = _READING if call.new_k is None else _APPENDING
        return op(*_for_op(*args))

    def call_eagerly(self, args: tuple[Any, ...], kwargs: Mapping[str, object]) -> object:
        """The call, as autograd would see the op's."""
        call, run = Attention(*args), functools.partial(torch.no_grad()(attention), *args)
        return _with_gradient(*args) or without_gradient(_TITLE, run, args, () if call.new_k is None else args[1:3])
