"""What a model asks of the library for a number of tokens, for `tw.precompile`."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from transformers import PreTrainedModel
from transformers.integrations.finegrained_fp8 import FP8Linear

from tilewright import ops
from tilewright.integrations.transformers import attention, fp8, norms, patching, rotary
from tilewright.integrations.transformers.experts import NAME, arguments_of, is_experts
from tilewright.integrations.transformers.survey import Heads, Norm, Rotation, Survey
from tilewright.ops.moe.training.backward import Gradients
from tilewright.runtime.simulation import dry_run

Call = Callable[..., object]

# Attention's kernels change only at a few lengths and batches, and these lie on both sides of each.
_LENGTHS = sorted({(1 << power) + more for power in range(16) for more in (0, 1)})
_BATCH_STEP = 64
_BATCHES = 1, _BATCH_STEP, _BATCH_STEP**2


@torch.inference_mode(False)
def workload(model: PreTrainedModel, *, backward: bool = False) -> Callable[[int], None]:
    """A function of the number of tokens in a batch, which makes the model's calls on meta tensors.

    They are those of inference and, with `backward`, of training too. The model may itself be on the meta device.
    """
    patching.check_model("workload", model)
    distinct = {}
    for function, arguments in _calls(model):
        arguments = pytree.tree_map_only(torch.Tensor, _without_data, arguments)
        kinds = pytree.tree_map_only(torch.Tensor, lambda x: (x.shape, x.stride(), x.dtype), arguments)
        distinct[function, repr(kinds)] = functools.partial(function, **arguments)
    by_sequence, dtype = list(_calls_by_sequence(model)), model.dtype
    most_seen = weakref.WeakKeyDictionary[object, int]()  # tokens, in each dry run

    def run(tokens: int) -> None:
        calls: list[Call] = [functools.partial(call, tokens) for call in distinct.values()]
        if (listing := dry_run()) and tokens > (seen := most_seen.get(listing, 0)):
            most_seen[listing] = tokens
            calls += [functools.partial(call, *shape) for shape in _new_shapes(seen, tokens) for call in by_sequence]
        for call in calls:
            with torch.no_grad():
                call(functools.partial(torch.empty, dtype=dtype, device="meta"))
            if backward:
                _train(call, dtype)

    return run


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    """For a DTensor it is the whole, as FSDP2 gives a layer while it runs."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


@torch.inference_mode(False)
@torch.enable_grad()
def _train(call: Call, dtype: torch.dtype) -> None:
    results = pytree.tree_leaves(call(functools.partial(torch.empty, dtype=dtype, device="meta", requires_grad=True)))
    for result in results:
        if result.requires_grad:
            result.backward(torch.empty_like(result), retain_graph=True)


def _new_shapes(seen: int, tokens: int) -> Iterator[tuple[int, int]]:
    """Batches and lengths. Each stands for those above the one before it, and is new when the least of them fits."""
    for batch, (shorter, length) in itertools.product(_BATCHES, itertools.pairwise([0, *_LENGTHS])):
        if seen < (batch // _BATCH_STEP + 1) * (shorter + 1) <= tokens:
            yield batch, length


def _calls(model: PreTrainedModel) -> Iterator[tuple[Call, dict[str, object]]]:
    """Those that see a batch as rows. Each takes their number, and what makes an input."""
    for module in model.modules():
        if type(module) is FP8Linear and fp8.is_ours(module.weight, module.block_size, module.activation_scale):
            names = "weight", "weight_scale_inv", "block_size", "bias"
            yield _linear, {name: getattr(module, name) for name in names}
        elif is_experts(module) and module.config._experts_implementation == NAME:
            if (top_k := getattr(module.config, "num_experts_per_tok", None)) is None:
                raise ValueError(
                    f"{type(module.config).__name__} has no num_experts_per_tok; set that to the router's top-k"
                )
            yield _experts, {"top_k": top_k, **arguments_of(module)}


def _linear(tokens: int, new: Any, weight: torch.Tensor, **arguments: Any) -> torch.Tensor:
    return fp8.fp8_linear(new((tokens, weight.shape[1])), weight, **arguments)


def _experts(tokens: int, new: Any, top_k: int, **arguments: Any) -> list[object]:
    """In training they may be frozen, or not. Some routers give weights in the tokens' dtype, and some in float32."""
    x, cases = new((tokens, arguments["w1"].shape[2])), [arguments]
    ids = x.new_empty((tokens, top_k), dtype=torch.int64)
    if x.requires_grad:
        cases.append({name: _trained(name, each) for name, each in arguments.items()})
    return [
        ops.fused_experts(x, topk_weights=new(ids.shape, dtype=routed_in), topk_ids=ids, **case)
        for case, routed_in in itertools.product(cases, dict.fromkeys((x.dtype, torch.float32)))
    ]


def _trained(name: str, argument: Any) -> object:
    can_learn = name in Gradients._fields and argument.itemsize > 1
    return argument.detach().requires_grad_() if can_learn else argument


def _calls_by_sequence(model: PreTrainedModel) -> Iterator[Call]:
    """The others, which take a batch, a length and what makes an input."""
    config = model.config.get_text_config()
    attends = config._attn_implementation == NAME
    if not attends and not any(map(patching.is_patched, (*model.modules(), *patching.rotary_layers(model)))):
        return
    if attends and model.dtype == torch.float32:
        raise ValueError(
            "workload is given a float32 model, and attention takes 16 bits; pass one in the dtype that it computes in"
        )
    survey = Survey(model)
    yield from (functools.partial(_norm, each) for each in survey.norms)
    yield from (functools.partial(_rotation, each) for each in survey.rotations)
    windows = {0, *(getattr(config, name, None) or 0 for name in ("sliding_window", "attention_chunk_size"))}
    for kind, window in itertools.product(survey.attention, windows) if attends else ():
        yield functools.partial(_attention, kind, window)


def _norm(kind: Norm, batch: int, length: int, new: Any) -> object:
    x, weight = new((batch, length, kind.width), dtype=kind.dtype), new(kind.width, dtype=kind.weight_dtype)
    return norms.rms_norm(x, weight, 1e-6, kind.result_dtype) if norms.fit(x, weight) else []


def _rotation(kind: Rotation, batch: int, length: int, new: Any) -> object:
    x = new((batch, length, 2, kind.size), dtype=kind.dtype).transpose(1, 2)
    table = x.new_empty((batch, length, kind.columns), dtype=kind.table_dtype)
    return rotary.rotated(x, x, table, table) if rotary.fit(x, x, table, table) else []


def _attention(kind: Heads, window: int, batch: int, length: int, new: Any) -> list[torch.Tensor]:
    """After a cache of any length. Training has none, but under adapters a first layer lacks some gradients."""
    q = new((batch, length, kind.heads, kind.key_size))
    sink = None if kind.sink_dtype is None else new(kind.heads, dtype=kind.sink_dtype)
    results: list[torch.Tensor] = []
    for keys in [length] if q.requires_grad else _LENGTHS[_LENGTHS.index(length) :]:
        k, v = (new((batch, keys, kind.kv_heads, size)) for size in (kind.key_size, kind.value_size))
        results += _under_every_mask(kind, window, q, k, v, sink)
        if q.requires_grad:
            for pair in (k.detach(), v), (k, v.detach()):
                results += _under_every_mask(kind, window, q, *pair, None if sink is None else sink.detach())
    return results


def _under_every_mask(
    kind: Heads, window: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, sink: torch.Tensor | None
) -> Iterator[torch.Tensor]:
    options: dict[str, Any] = {"causal": kind.causal, "window_size": (window - 1, -1), "softmax_scale": kind.scale}
    options |= {"softcap": kind.softcap, "learnable_sink": sink}
    yield attention.whole(q, k, v, **options)
    if kind.causal:
        bounds, rows = q.new_empty(len(q) + 1, dtype=torch.int32), (q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1))
        yield ops.flash_attn_varlen_func(*rows, bounds, bounds, q.shape[1], k.shape[1], **options)
        yield ops.flash_attn_func(q, k, v, key_lengths=bounds[:-1], **options)
        if not q.requires_grad:
            yield ops.flash_attn_with_kvcache(q, k, v, cache_leftpad=bounds[:-1], cache_seqlens=bounds[:-1], **options)
