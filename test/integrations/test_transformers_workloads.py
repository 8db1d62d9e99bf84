"""`workload(model)` lists every kernel that the model launches."""

import itertools
import random

import pytest
import torch
from small_models import MODELS, in_fp8, small
from torch.distributed import init_device_mesh
from torch.distributed.fsdp import fully_shard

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
        masks = torch.ones(1, 5), torch.tensor([[0, 1, 1], [1, 1, 1]])
        for mask, cache in itertools.product(masks, ["dynamic", "static"]):
            model.generate(mask.long(), attention_mask=mask, max_new_tokens=3, cache_implementation=cache)

    launched = listed(generate, [1])
    assert {"normalise_rows", "attention_forward", "up_projection"} <= {each.partition("(")[0] for each in launched}
    assert launched <= listed(workload(model), [1, 2, 5, 6])


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_training(name):
    model, ids = patch(small(name, sliding_window=4)), torch.ones(2, 5, dtype=torch.int64)
    packed = torch.tensor([[0, 1, 0, 1, 2]] * 2)

    def train(_):
        for inputs in {}, {"position_ids": packed}, {"attention_mask": torch.tensor([[1, 1, 0, 0, 0]] * 2)}:
            model(ids, labels=ids, use_cache=False, **inputs).loss.backward()

    launched = listed(train, [1])
    assert {"norm_gradients", "key_gradients", "weight_gradients"} <= {each.partition("(")[0] for each in launched}
    assert launched <= (covered := listed(workload(model, backward=True), [10]))
    for trained in "q_", "k_proj", "v_proj", "down_proj", "gate_up_proj", "lm_head":
        for path, parameter in model.named_parameters():
            parameter.requires_grad_(trained in path or "lm_head" in path)
        assert listed(train, [1]) <= covered


def test_a_model_that_fsdp2_has_sharded():
    model = patch(small("qwen3_moe"))
    expected = listed(workload(model), [1])
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        assert listed(workload(fully_shard(model, mesh=init_device_mesh("cpu", (1,)))), [1]) == expected
    finally:
        torch.distributed.destroy_process_group()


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
        ops.flash_attn_with_kvcache(q, k, k, cache_leftpad=bounds[:-1], cache_seqlens=bounds[:-1], **options)
        ops.flash_attn_func(q, k, k, key_lengths=bounds[:-1], **options)
        q, k = (each.flatten(0, 1)[draw.randrange(batch) :] for each in (q, k))
        bounds = bounds.new_empty(draw.randint(2, len(q) + 1))  # a row may hold many sequences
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


def test_a_float32_model_is_named():
    with pytest.raises(ValueError, match="workload is given a float32 model"):
        workload(patch(small("mixtral", "meta").float()))
