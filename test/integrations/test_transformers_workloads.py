"""`workload(model)` lists every kernel that the model launches."""

import random

import pytest
import torch
from small_models import MODELS, in_fp8, small

import tilewright as tw
from tilewright import ops
from tilewright.integrations.transformers import attention, patch, workload


def listed(function, sizes):
    return {
        each.description for each in tw.list_kernels(function, sizes, target="sm_90a", sm_count=132, progress=False)
    }


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*MODELS, "fp8"])
@torch.no_grad()
def test_generating(name):
    model = patch(in_fp8(small("qwen3_moe")) if name == "fp8" else small(name, sliding_window=4)).eval()

    def generate(_):
        for mask in torch.ones(1, 5), torch.tensor([[0, 1, 1], [1, 1, 1]]):
            model.generate(mask.long(), attention_mask=mask, max_new_tokens=3)

    launched = listed(generate, [1])
    assert {"normalise_rows", "attention_forward", "up_projection"} <= {each.partition("(")[0] for each in launched}
    assert launched <= listed(workload(model), [1, 2, 5, 6])


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_training(name):
    model, ids = patch(small(name, sliding_window=4)), torch.ones(2, 5, dtype=torch.int64)
    packed = torch.tensor([[0, 1, 0, 1, 2]] * 2)

    def train(_):
        for positions in None, packed:
            model(ids, labels=ids, position_ids=positions, use_cache=False).loss.backward()

    launched = listed(train, [1])
    assert {"norm_gradients", "key_gradients", "weight_gradients"} <= {each.partition("(")[0] for each in launched}
    assert launched <= listed(workload(model, backward=True), [10])


@pytest.mark.sweep
@pytest.mark.parametrize(("heads", "kv_heads", "size", "window"), [(32, 4, 128, 0), (28, 4, 64, 300), (8, 8, 256, 0)])
@torch.no_grad()
def test_attention_of_any_batch_after_any_cache(heads, kv_heads, size, window):
    shape = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": size}
    model, most = patch(small("mixtral", "meta", sliding_window=window or None, **shape)), 16384

    def attend(seed):
        draw = random.Random(seed)
        queries = int(most ** draw.random() ** 2)
        batch, keys = int((most // queries) ** draw.random()), queries + int(2 ** draw.uniform(-3, 16.5))
        q = torch.empty(batch, queries, heads, size, dtype=model.dtype, device="meta")
        k, bounds = q.new_empty(batch, kv_heads, keys, size).transpose(1, 2), q.new_empty(batch + 1, dtype=torch.int32)
        options = {"causal": True, "window_size": (window - 1 if window < keys else -1, -1)}
        attention.whole(q, k, k, **options)
        ops.flash_attn_with_kvcache(q, k, k, cache_leftpad=bounds[:-1], **options)
        q, k = (each.flatten(0, 1)[draw.randrange(batch) :] for each in (q, k))
        ops.flash_attn_varlen_func(q, k, k, bounds, bounds, queries, keys, **options)

    assert listed(attend, range(300)) <= listed(workload(model), [1, 100, most])


def test_parameters_kept_in_float32():
    layer = (model := patch(small("gpt_oss"))).model.layers[0]
    layer.input_layernorm.float()
    layer.self_attn.sinks.data = layer.self_attn.sinks.data.float()
    with torch.inference_mode():
        assert listed(lambda _: model(torch.ones(1, 1).long()), [1]) <= listed(workload(model, backward=True), [1])


def test_it_serves_a_second_listing():
    calls = workload(patch(small("qwen3_moe", "meta")))
    assert listed(calls, [1]) == listed(calls, [1])


def test_angles_that_depend_on_the_positions():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    found = listed(workload(patch(small("mixtral", "meta", head_dim=64, rope_parameters=rope))), [1])
    assert any(each.startswith("rotate_heads") for each in found)


def test_a_model_that_needs_its_values_is_named(monkeypatch):
    model = patch(small("mixtral", "meta"))
    monkeypatch.setattr(type(model), "forward", lambda self, input_ids, **_: input_ids.max().item())
    with pytest.raises(ValueError, match="MixtralForCausalLM does not run on meta tensors of tokens"):
        workload(model)
