"""The real package, on small configurations, against its eager path."""

# ruff: noqa: E402

import copy
import importlib.metadata
import itertools
import re
from pathlib import Path

import pytest
import torch

transformers = pytest.importorskip("transformers", minversion="5.27")  # the dev extra has it, so CI never skips

from transformers.integrations import finegrained_fp8

import tilewright as tw
from tilewright.integrations.transformers import fp8, workload
from tilewright.runtime.storage import bundle as bundles

COMMON = {
    "vocab_size": 32, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2,
    "num_key_value_heads": 2, "num_experts_per_tok": 2, "initializer_range": 0.1,
    "bos_token_id": None, "eos_token_id": None, "pad_token_id": None,
}  # fmt: skip
MODELS = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 128},
    "mixtral": {"num_local_experts": 4},
    "deepseek_v3": {
        "n_routed_experts": 4, "moe_intermediate_size": 128, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1,
        "q_lora_rank": 16, "kv_lora_rank": 16,
    },
    "gpt_oss": {"num_local_experts": 4},
}  # fmt: skip


@pytest.fixture(autouse=True)
def nothing_installed():
    yield
    bundles._installed.cache_clear()


def small(name, device="cpu", **changes):
    config = transformers.AutoConfig.for_model(name, **COMMON | MODELS[name] | changes)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, experts_implementation="tilewright"
        )


def eager(model):
    (other := copy.deepcopy(model)).set_experts_implementation("eager")
    return other


def tokens(device):
    return torch.arange(6, device=device).view(2, 3)


def assert_near(actual, expected, tolerance):
    assert (actual.float() - expected.float()).norm() < tolerance * expected.float().norm()


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_logits_agree(name, device):
    model = small(name, device)
    if name == "gpt_oss":  # with biases, and values that reach the clamps
        experts = model.model.layers[0].mlp.experts
        experts.gate_up_proj_bias.normal_(std=5), experts.down_proj_bias.normal_()
    assert_near(model(tokens(device)).logits, eager(model)(tokens(device)).logits, 0.015)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_gradients_agree(name, device="cuda"):
    model = small(name, device)
    if name == "gpt_oss":
        torch.nn.init.normal_(model.model.layers[0].mlp.experts.gate_up_proj_bias, std=5)
    for each in (models := (model, eager(model))):
        each(tokens(device), labels=tokens(device)).loss.backward()
    for ours, theirs in zip(*(each.model.layers[0].parameters() for each in models), strict=True):
        assert_near(ours.grad, theirs.grad, 0.05)


@pytest.mark.gpu
@torch.no_grad()
def test_it_compiles_whole(device="cuda"):
    block, x = small("qwen3_moe", device).model.layers[0].mlp, torch.randn(2, 3, 128, device=device).bfloat16()
    assert torch.equal(torch.compile(block, fullgraph=True, backend="aot_eager")(x), block(x))


def exact_attention(q, k, v, *, causal, window_size=(-1, -1), softmax_scale, softcap, learnable_sink):
    behind = torch.arange(-q.shape[1], 0)[:, None] - torch.arange(-k.shape[1], 0)
    mask = (behind >= 0) & ((behind <= window_size[0]) | (window_size[0] < 0))
    assert causal and not softcap and learnable_sink is None
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, mask, scale=softmax_scale).transpose(1, 2)


def exact_varlen(q, k, v, q_bounds, k_bounds, most_q, most_k, **options):
    pieces = (
        each[None].split(bounds.diff().tolist(), 1) for each, bounds in [(q, q_bounds), (k, k_bounds), (v, k_bounds)]
    )
    return torch.cat([exact_attention(*each, **options)[0] for each in zip(*pieces, strict=True)])


@pytest.mark.parametrize("window", [None, 3])
@torch.no_grad()
def test_masks_become_the_right_sequences(window, monkeypatch):
    """In float32, with the kernels' contract written in torch, so that one wrong key shows."""
    for name in "flash_attn_func", "flash_attn_with_kvcache":
        monkeypatch.setattr(tw.ops, name, exact_attention)
    monkeypatch.setattr(tw.ops, "flash_attn_varlen_func", exact_varlen)
    theirs = eager(small("mixtral", sliding_window=window)).float()
    (ours := copy.deepcopy(theirs)).set_attn_implementation("tilewright")
    ids, left = torch.randint(32, (2, 6)), torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
    positions = torch.tensor([[0, 1, 0, 1, 2, 3], [0, 1, 2, 3, 4, 0]])
    for inputs in {}, {"attention_mask": left}, {"attention_mask": left.flip(1)}, {"position_ids": positions}:
        is_real = inputs.get("attention_mask", ids >= 0).bool()
        torch.testing.assert_close(*(each(ids, use_cache=False, **inputs).logits[is_real] for each in (ours, theirs)))
    steps = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    for mask, cache in itertools.product([left, torch.ones_like(left)], ["dynamic", "static"]):
        both = (each.generate(ids, attention_mask=mask, cache_implementation=cache, **steps) for each in (ours, theirs))
        torch.testing.assert_close(*(each.logits for each in both))
    with pytest.raises(NotImplementedError, match="a mask that is given element by element"):
        ours(ids, attention_mask=torch.ones(2, 1, 6, 6, dtype=torch.bool))


@pytest.mark.parametrize("name", ["gpt_oss", *(pytest.param(name, marks=pytest.mark.gpu) for name in [*MODELS][:3])])
@torch.no_grad()
def test_attention_agrees_on_a_padded_batch(name, device):
    theirs = eager(small(name, device, sliding_window=2))
    (ours := copy.deepcopy(theirs)).set_attn_implementation("tilewright")
    outputs, mask = [], torch.tensor([[0, 1, 1], [1, 1, 1]], device=device)
    for model in ours, theirs:
        attention = model.model.layers[0].self_attn
        attention.register_forward_hook(lambda module, inputs, output: outputs.append(output[0][mask.bool()]))
        model(tokens(device), attention_mask=mask)
    assert_near(*outputs, 0.015)


def in_fp8(model):
    """As loading an FP8 checkpoint leaves it; transformers would dequantise one where there is no GPU."""
    weights, config = model.state_dict(), transformers.FineGrainedFP8Config()
    model = finegrained_fp8.replace_with_fp8_linear(copy.deepcopy(model), ["lm_head"], config)
    for name, parameter in model.state_dict().items():
        if name.endswith("_scale_inv"):
            data = name.removesuffix("_scale_inv")
            weights[name] = scales = 2.0 ** torch.randint(-9, -4, parameter.shape, device=weights[data].device)
            each = scales.repeat_interleave(128, -1).repeat_interleave(128, -2)
            quantised = (weights[data] / each).to(torch.float8_e4m3fn)
            weights[data].copy_(quantised.float() * each)  # so the original holds the same values
            weights[data] = quantised
    model.load_state_dict(weights, assign=True)
    return model


@torch.no_grad()
def test_an_fp8_checkpoint_agrees_with_its_dequantised_self(device):
    plain = small("qwen3_moe", device, attention_bias=True)
    plain.model.layers[0].self_attn.q_proj.bias.normal_()
    ours, theirs = in_fp8(plain).model.layers[0], eager(plain).model.layers[0]
    x = torch.randn(2, 3, 128, device=device).bfloat16()
    assert_near(ours.self_attn.q_proj(x), theirs.self_attn.q_proj(x), 0.04)  # the activations are quantised
    assert_near(ours.mlp(x), theirs.mlp(x), 0.07)


def test_too_old_a_version_is_named(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "5.8.0")
    with pytest.raises(ImportError, match=r"transformers>=5\.27 is required.* found transformers==5\.8\.0"):
        importlib.reload(tw.integrations.transformers)


def test_other_fp8_layers_keep_their_kernels(monkeypatch):
    monkeypatch.setattr(fp8, "their_fp8_linear", lambda *arguments: "theirs")
    for options in {"block_size": None}, {"block_size": (128, 128), "activation_scheme": "static"}:
        assert finegrained_fp8.FP8Linear(128, 128, **options)(torch.ones(1, 128)) == "theirs"


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [("gpt_oss", {"swiglu_limit": 5.0}, "swiglu_limit=5.0"), ("mixtral", {"hidden_act": "relu"}, "activation ReLU")],
)
def test_other_experts_are_refused_by_name(name, changes, cause):
    with pytest.raises(NotImplementedError, match=f"{cause}, which .* does not support"):
        small(name, **changes)(tokens("cpu"))


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*MODELS, "fp8"])
@torch.no_grad()
def test_the_workload_lists_what_the_model_launches(name):
    model = in_fp8(small("qwen3_moe")) if name == "fp8" else small(name)

    def listed(function):
        found = tw.list_kernels(function, [1, 6], target="sm_90a", sm_count=132, progress=False)
        return {each.description for each in found}

    launched = listed(lambda count: model(torch.zeros(1, count, dtype=torch.int64)))
    assert len(launched) >= 4 and launched <= listed(workload(model))


def test_the_page_generates(device, tmp_path):
    (model := small("qwen3_moe")).save_pretrained(tmp_path)
    loading, warming = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/transformers.md").read_text(), re.S
    )
    exec(loading.replace("Qwen/Qwen3-30B-A3B", str(tmp_path)).replace('"cuda"', repr(device)), names := {})
    assert torch.equal(names["output"].cpu(), eager(model).generate(torch.tensor([[1, 2, 3]]), max_new_tokens=2))
    if device == "cuda":
        exec(warming, names)
        with torch.no_grad():
            assert names["model"](torch.zeros(1, 777, dtype=torch.int64, device=device)).logits.isfinite().all()
