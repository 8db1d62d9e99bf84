"""The real package, on small configurations, against its eager path."""

import copy
import importlib.metadata
import itertools
import re
from pathlib import Path

import pytest
import torch
from small_models import MODELS, assert_near, eager, in_fp8, small, tokens, transformers
from transformers.integrations import finegrained_fp8

import tilewright as tw
from tilewright.integrations.transformers import fp8, patch
from tilewright.runtime.storage import bundle as bundles


@pytest.fixture(autouse=True)
def nothing_installed():
    yield
    bundles._installed.cache_clear()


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


def exact_cached(q, k, v, cache_leftpad=None, **options):
    rows = zip(q, k, v, [0] * len(q) if cache_leftpad is None else cache_leftpad, strict=True)
    return torch.cat([exact_attention(q[None], k[None, at:], v[None, at:], **options) for q, k, v, at in rows])


def exact_varlen(q, k, v, q_bounds, k_bounds, most_q, most_k, **options):
    pieces = (
        each[None].split(bounds.diff().tolist(), 1) for each, bounds in [(q, q_bounds), (k, k_bounds), (v, k_bounds)]
    )
    return torch.cat([exact_attention(*each, **options)[0] for each in zip(*pieces, strict=True)])


@pytest.mark.parametrize("window", [None, 3])
@torch.no_grad()
def test_masks_become_the_right_sequences(window, monkeypatch):
    """In float64, with the kernels' contract written in torch, so that one wrong key shows."""
    monkeypatch.setattr(tw.ops, "flash_attn_func", exact_attention)
    monkeypatch.setattr(tw.ops, "flash_attn_with_kvcache", exact_cached)
    monkeypatch.setattr(tw.ops, "flash_attn_varlen_func", exact_varlen)
    theirs = eager(small("mixtral", sliding_window=window)).double()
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
@pytest.mark.parametrize("padding", [[0, 1, 1], [1, 1, 0]])
@torch.no_grad()
def test_attention_agrees_on_a_padded_batch(name, padding, device):
    theirs = eager(small(name, device, sliding_window=2))
    (ours := copy.deepcopy(theirs)).set_attn_implementation("tilewright")
    outputs, mask = [], torch.tensor([padding, [1, 1, 1]], device=device)
    for model in ours, theirs:
        attention = model.model.layers[0].self_attn
        attention.register_forward_hook(lambda module, inputs, output: outputs.append(output[0][mask.bool()]))
        model(tokens(device), attention_mask=mask)
    assert_near(*outputs, 0.015)


@torch.no_grad()
def test_an_fp8_checkpoint_agrees_with_its_dequantised_self(device):
    plain = small("qwen3_moe", device, attention_bias=True)
    plain.model.layers[0].self_attn.q_proj.bias.normal_()
    ours, theirs = in_fp8(plain).model.layers[0], eager(plain).model.layers[0]
    x = torch.randn(2, 3, 128, device=device).bfloat16()
    assert_near(ours.self_attn.q_proj(x), theirs.self_attn.q_proj(x), 0.04)  # the activations are quantised
    assert_near(ours.mlp(x), theirs.mlp(x), 0.07)


@pytest.mark.parametrize(("name", "causal"), [("bigbird_pegasus", True), ("splinter", False)])
@torch.no_grad()
def test_the_mask_decides_causality(name, causal, monkeypatch):
    """The first of these says `is_causal = False`, and the second says nothing."""
    seen = []
    monkeypatch.setattr(tw.ops, "flash_attn_func", lambda q, k, v, causal, **_: seen.append(causal) or q)
    sizes = {"vocab_size": 32, "hidden_size": 96, "intermediate_size": 8, "num_hidden_layers": 1, "decoder_layers": 1}
    kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    model = kind.from_config(transformers.AutoConfig.for_model(name, **sizes), dtype=torch.bfloat16).eval()
    model.set_attn_implementation("tilewright")
    model(tokens("cpu"))
    assert seen == [causal]


@torch.no_grad()
def test_attention_is_one_graph_without_padding(device):
    model, ids = small("qwen3_moe", device, mlp_only_layers=[0]), tokens(device)
    expected = model(ids).logits
    assert_near(torch.compile(patch(model), fullgraph=True, backend="eager")(ids).logits, expected, 0.015)


def test_float32_attention_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"float32, without autocast or dtype=torch\.bfloat16"):
        patch(small("mixtral").float())(tokens("cpu"))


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


def test_the_page(device, tmp_path, monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "0")  # or transformers would fetch some for a GPU
    (model := eager(small("qwen3_moe"))).save_pretrained(tmp_path)
    loading, warming = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/transformers.md").read_text(), re.S
    )
    exec(loading.replace("Qwen/Qwen3-30B-A3B", str(tmp_path)).replace('"cuda"', repr(device)), names := {})
    ids = names["ids"].cpu()
    assert torch.equal(names["output"].cpu(), model.generate(ids, max_new_tokens=2))
    model(ids, labels=ids).loss.backward()
    assert_near(names["model"].model.embed_tokens.weight.grad.cpu(), model.model.embed_tokens.weight.grad, 0.05)
    with torch.no_grad():
        exec(warming.replace("16385", "3").replace("))", "), jobs=1)"), names)
        assert names["model"](names["ids"][:, :2]).logits.isfinite().all()
