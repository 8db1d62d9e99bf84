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
from tilewright.integrations.transformers import attention, fp8, patch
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


def exact_attention(q, k, v, *, causal, window_size=(-1, -1), softmax_scale, softcap, learnable_sink, key_lengths=None):
    behind = torch.arange(-q.shape[1], 0)[:, None] - torch.arange(-k.shape[1], 0)
    mask = (behind >= 0) & ((behind <= window_size[0]) | (window_size[0] < 0))
    if key_lengths is not None:
        mask = mask & (torch.arange(k.shape[1]) < key_lengths[:, None, None, None])
    assert causal and not softcap and learnable_sink is None
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, mask, scale=softmax_scale).transpose(1, 2)


def exact_cached(q, k, v, cache_leftpad=None, cache_seqlens=None, **options):
    if cache_leftpad is None:
        return exact_attention(q, k, v, **options)
    rows = zip(q, k, v, map(slice, cache_leftpad, cache_seqlens), strict=True)
    return torch.cat([exact_attention(q[None], k[None, at], v[None, at], **options) for q, k, v, at in rows])


def exact_varlen(q, k, v, q_bounds, k_bounds, most_q, most_k, **options):
    assert (most_q, most_k) == (q_bounds.diff().max(), k_bounds.diff().max())
    pieces = (
        each[None].split(bounds.diff().tolist(), 1) for each, bounds in [(q, q_bounds), (k, k_bounds), (v, k_bounds)]
    )
    return torch.cat([exact_attention(*each, **options)[0] for each in zip(*pieces, strict=True)])


@pytest.fixture(params=[None, 3])
def exact_models(request, monkeypatch):
    """Ours and sdpa's in float64, with the kernels' contract written in torch, so that one wrong key shows."""
    monkeypatch.setattr(tw.ops, "flash_attn_func", exact_attention)
    monkeypatch.setattr(tw.ops, "flash_attn_with_kvcache", exact_cached)
    monkeypatch.setattr(tw.ops, "flash_attn_varlen_func", exact_varlen)
    theirs = eager(small("mixtral", sliding_window=request.param)).double()
    (ours := copy.deepcopy(theirs)).set_attn_implementation("tilewright")
    return ours, theirs


LEFT = torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
POSITIONS = torch.tensor([[0, 1, 0, 1, 2, 3], [0, 1, 2, 3, 4, 0]])


@pytest.mark.parametrize("trains", [False, True])
def test_masks_become_the_right_sequences(exact_models, trains):
    """Padding's own logits are compared too, as a loss may include them."""
    ids, masks = torch.randint(32, (2, 6)), [LEFT, LEFT.flip(1), LEFT * 0]
    with torch.set_grad_enabled(trains):
        for inputs in {}, {"position_ids": POSITIONS}, *({"attention_mask": mask} for mask in masks):
            torch.testing.assert_close(*(each(ids, use_cache=False, **inputs).logits for each in exact_models))
    with pytest.raises(NotImplementedError, match="a mask that is given element by element"):
        exact_models[0](ids, attention_mask=torch.ones(2, 1, 6, 6, dtype=torch.bool))


def test_generating_sees_the_right_keys(exact_models):
    ids = torch.randint(32, (2, 6))
    steps = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    for mask, cache in itertools.product([LEFT, torch.ones_like(LEFT)], ["dynamic", "static"]):
        both = (each.generate(ids, attention_mask=mask, cache_implementation=cache, **steps) for each in exact_models)
        torch.testing.assert_close(*(each.logits for each in both))


@torch.no_grad()
def test_a_static_cache_s_mask_keeps_its_shape():
    masks = [attention.describe_mask(2, 1, 9, seen) for seen in (3, 4)]
    assert [each[0].tolist() for each in masks] == [[[[0, 4]]], [[[0, 5]]]]


@pytest.mark.gpu
@pytest.mark.parametrize("mask", [LEFT, torch.ones_like(LEFT)])
def test_generating_with_a_static_cache(mask):
    """transformers then compiles the step, into a CUDA graph."""
    model, mask = patch(small("qwen3_moe", "cuda", num_experts_per_tok=4)), mask.cuda()
    steps = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True, "attention_mask": mask}
    steps |= {"cache_implementation": "static", "compile_config": transformers.CompileConfig(fullgraph=True)}
    found = model.generate(mask, **steps)
    expected = model(found.sequences, attention_mask=torch.nn.functional.pad(mask, (0, 6), value=1)).logits
    assert_near(torch.stack(found.logits, 1), expected[:, 5:-1], 0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("key", ["left", "right", "packed"])
def test_gradients_agree_under_a_mask(name, key):
    ours = small(name, "cuda", num_experts_per_tok=4)  # all of them, so that no tie is broken another way
    theirs, ids = eager(ours).float(), torch.arange(12, device="cuda").view(2, 6)
    masks = {"left": LEFT.cuda(), "right": LEFT.flip(1).cuda()}
    inputs = {"attention_mask": masks[key]} if key in masks else {"position_ids": POSITIONS.cuda()}
    labels = ids.masked_fill(masks["left"].roll(1) == 0, -100) if key == "left" else ids
    for each in patch(ours), theirs:
        each(ids, labels=labels, use_cache=False, **inputs).loss.backward()
    assert_near(*(each.model.embed_tokens.weight.grad for each in (ours, theirs)), 0.05)


@pytest.mark.sweep
def test_layers_compile_whole_for_padding_on_the_right(simulated):
    model, ids = patch(small("qwen3_moe", mlp_only_layers=[0])), torch.arange(12).view(2, 6)
    expected = model(ids, attention_mask=LEFT.flip(1), use_cache=False).logits
    model.model.layers[0].compile(fullgraph=True, backend="eager")
    assert_near(model(ids, attention_mask=LEFT.flip(1), use_cache=False).logits, expected, 0.015)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="read from the mask; pass fullgraph=False"):
        model(ids, position_ids=POSITIONS, use_cache=False)


@pytest.mark.parametrize("name", ["gpt_oss", *(pytest.param(name, marks=pytest.mark.gpu) for name in [*MODELS][:3])])
@pytest.mark.parametrize("padding", [[0, 1, 1], [1, 1, 0]])
@torch.no_grad()
def test_attention_agrees_on_a_padded_batch(name, padding, device):
    theirs = eager(small(name, device, sliding_window=2))
    (ours := copy.deepcopy(theirs)).set_attn_implementation("tilewright")
    outputs, mask = [], torch.tensor([padding, [1, 1, 1]], device=device)
    for model in ours, theirs:
        layer = model.model.layers[0].self_attn
        layer.register_forward_hook(lambda module, inputs, output: outputs.append(output[0][mask.bool()]))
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
