"""`patch(model)`: the fused norms and rotary embedding, against transformers' own in float64."""

import copy
import functools
import gc
import io
import os
import weakref

import pytest
import torch
from kernels._internals.layer.layer import _replace_forward
from small_models import MODELS, assert_near, eager, small, tokens, transformers
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.llama import modeling_llama as llama
from transformers.models.openai_privacy_filter import modeling_openai_privacy_filter as interleaved

import tilewright as tw
from tilewright.integrations.transformers import patch, patching

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def assert_rounded(actual, exact):
    torch.testing.assert_close(
        actual.double(), exact, rtol=torch.finfo(actual.dtype).eps, atol=2e-5 * exact.std().item()
    )


def kernels_of(run):
    found = tw.list_kernels(lambda _: run(), [1], target="sm_90a", sm_count=132, progress=False)
    return {each.description.partition("(")[0] for each in found}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "weight_dtype"),
    [
        (llama.LlamaRMSNorm, (3, 15, 128), BF16, BF16),
        (llama.LlamaRMSNorm, (5, 100), F16, F32),
        (llama.LlamaRMSNorm, (3, 2048), F32, F32),
        (llama.LlamaRMSNorm, (1, 1, 7168), BF16, BF16),
        (llama.LlamaRMSNorm, (2, 16384), BF16, BF16),
        (llama.LlamaRMSNorm, (3, 5), F32, F32),
        (gpt_oss.GptOssRMSNorm, (2, 2880), BF16, F32),
        pytest.param(llama.LlamaRMSNorm, (20001, 128), F32, F32, marks=pytest.mark.slow),  # blocks take several tiles
    ],
)
def test_a_norm(kind, shape, dtype, weight_dtype, device):
    norm = kind(shape[-1], eps=0.0 if dtype == F32 else 0.1).to(device, weight_dtype)
    torch.nn.init.normal_(norm.weight)
    x = torch.randn(*shape[:-1], shape[-1] + 8, dtype=dtype, device=device)[..., 8:].requires_grad_()
    out = patching.norm_forward(norm, x)
    assert out.dtype == norm(x).dtype and out.grad_fn.name() == "_NormBackward"
    wide = [each.detach().double().requires_grad_() for each in (x, norm.weight)]
    exact, grad = torch.rms_norm(wide[0], shape[-1:], wide[1], norm.variance_epsilon), torch.randn_like(out)
    ours = out, *torch.autograd.grad(out, (x, norm.weight), grad)
    for found, expected in zip(ours, (exact, *torch.autograd.grad(exact, wide, grad.double())), strict=True):
        assert_rounded(found, expected)


def test_a_second_derivative_of_a_norm_raises(simulated):
    x = torch.randn(3, 5, requires_grad=True)
    (slope,) = torch.autograd.grad(patching.norm_forward(llama.LlamaRMSNorm(5), x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="the backward pass of a patched norm has no gradient"):
        slope.sum().backward()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("module", "size", "columns", "tables", "dtype"),
    [(llama, 128, 128, 1, BF16), (llama, 20, 20, 2, F32), (gpt_oss, 64, 32, 2, F16)],
)
def test_the_rotary_embedding(module, size, columns, tables, dtype, device):
    with torch.device(device):
        q, k = (torch.randn(2, 5, heads, size, dtype=dtype).transpose(1, 2).requires_grad_() for heads in (9, 3))
        cos, sin = torch.randn(2, tables, 5, columns, dtype=dtype)  # with halves that differ
    out, wide = (
        patching.rotary_forward(None, q, k, cos, sin),
        [each.detach().double().requires_grad_() for each in (q, k)],
    )
    assert out[0].grad_fn.name() == "_RotationBackward"
    exact = module.apply_rotary_pos_emb(*wide, cos.double(), sin.double())
    grads = [torch.randn(each.shape, dtype=dtype, device=device) for each in out]
    ours = *out, *torch.autograd.grad(out, (q, k), grads)
    theirs = *exact, *torch.autograd.grad(exact, wide, [each.double() for each in grads])
    for found, expected in zip(ours, theirs, strict=True):
        assert_rounded(found, expected)


@pytest.mark.gpu
def test_replayed_calls_give_the_same_bits(device="cuda"):
    model, found = patch(small("qwen3_moe", device)), []
    for ids in [tokens(device), tokens(device) + 7] * 3:
        loss = model(ids, labels=ids).loss
        found.append([loss, *torch.autograd.grad(loss, [*model.model.layers.parameters()])])
    torch.testing.assert_close(found[4:], found[:2], rtol=0, atol=0)


def test_other_shapes_and_learned_angles_take_torch_s_ops(simulated):
    q, k, cos, sin = torch.randn(4, 1, 3, 3, 8)
    for arguments in (q, k, cos[0, :1], sin[0, :1], 2), (q, k, cos[0, :1].requires_grad_(), sin[0, :1]):
        torch.testing.assert_close(patching.rotary_forward(None, *arguments), llama.apply_rotary_pos_emb(*arguments))
        assert not kernels_of(lambda: patching.rotary_forward(None, *arguments))  # noqa: B023


def test_only_a_rotation_of_halves_is_replaced():
    found = [patching._rotates_halves(type(each.apply_rotary_pos_emb)) for each in (llama, gpt_oss, interleaved)]
    assert found == [True, True, False]


def test_a_subclass_of_a_norm_and_other_models_are_left():
    class Offset(llama.LlamaRMSNorm):
        def forward(self, x):
            return super().forward(x) + 1

    model, other = small("qwen3_moe"), eager(small("qwen3_moe"))
    model.model.norm = Offset(128).to(BF16)
    patch(model)
    assert not kernels_of(lambda: (other(tokens("cpu")), model.model.norm(torch.ones(128, dtype=BF16))))


@pytest.mark.parametrize("is_wrapped_first", [False, True])
def test_a_user_s_wrapper_of_a_norm_is_kept(is_wrapped_first):
    model = small("qwen3_moe")
    norm = (model if is_wrapped_first else patch(model)).model.norm
    norm.forward = wrapper = functools.partial(lambda inner, x: 2 * inner(x), norm.forward)
    assert patch(model).eval().train().model.norm.forward is wrapper


def test_a_kernel_from_the_hub_is_replaced():
    model = small("qwen3_moe")
    _replace_forward(model.model.norm, torch.nn.Identity, repo="a repository")
    assert patching.is_patched(patch(model).model.norm)


def test_deleting_a_model_frees_its_matrices_at_once():
    model = patch(small("qwen3_moe")).train()
    matrices = [weakref.ref(each) for each in model.parameters() if each.ndim > 1]
    gc.disable()
    try:
        del model
        assert not any(each() is not None for each in matrices)
    finally:
        gc.enable()


def test_it_outlasts_a_change_of_mode(tmp_path):
    small("qwen3_moe").save_pretrained(tmp_path)
    model = patch(transformers.AutoModelForCausalLM.from_pretrained(tmp_path, use_kernels=True))
    for mode in True, False:
        assert torch.nn.Sequential(model).train(mode)[0].model.training is mode
        assert {"normalise_rows", "rotate_heads"} <= kernels_of(lambda: model(tokens("cpu")))


@torch.no_grad()
def test_a_copy_is_patched_and_has_its_own_weights(simulated):
    model = patch(small("qwen3_moe"))
    (other := copy.deepcopy(model)).model.norm.weight.zero_()
    assert {"normalise_rows", "rotate_heads"} <= kernels_of(lambda: other(tokens("cpu")))
    x = torch.ones(128, dtype=BF16)
    assert model.model.norm(x).all() and not other.model.norm(x).any()
    torch.save(model, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert {"normalise_rows", "rotate_heads"} <= kernels_of(lambda: loaded(tokens("cpu")))


@torch.no_grad()
def test_a_compiler_gets_torch_s_ops():
    theirs = eager(small("qwen3_moe")).float()
    (ours := patch(copy.deepcopy(theirs))).set_attn_implementation("sdpa")
    x = torch.randn(1, 3, 128)
    layers, angles = (
        [each.model.layers[0].self_attn for each in (ours, theirs)],
        theirs.model.rotary_emb(x, tokens("cpu")[:1]),
    )
    compiled = torch.compile(layers[0], fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x, angles, None)[0], layers[1](x, angles, None)[0])


@torch.no_grad()
def test_a_replica_for_data_parallel_uses_its_own_weight(simulated):
    replica = patch(small("qwen3_moe")).model.norm._replicate_for_data_parallel()
    replica.weight = torch.full((128,), 3, dtype=BF16)
    assert (replica(torch.ones(128, dtype=BF16)) == 3).all()


def test_a_wrapper_is_refused():
    with pytest.raises(TypeError, match="patch is given a Sequential; pass the model of transformers"):
        patch(torch.nn.Sequential(small("mixtral")))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_patched_model_s_gradients_agree(name, checkpointed, device="cuda"):
    ours = small(name, device, num_experts_per_tok=4)  # all of them, so that no tie is broken another way
    theirs = eager(ours).float()
    patch(ours)
    if checkpointed:
        ours.gradient_checkpointing_enable()
    for each in ours, theirs:
        each(tokens(device), labels=tokens(device)).loss.backward()
    for found, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_near(found.grad, expected.grad, 0.05)


@torch.no_grad()
def test_a_pretrained_model_answers(simulated):
    """Layers are compared one by one: over all 30, bfloat16 alone moves the eager path's logits by 6%."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} from the model hub: {error}")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=BF16)
    ids = tokenizer("The capital of France is", return_tensors="pt").input_ids
    exact = copy.deepcopy(model).float()
    exact.set_attn_implementation("eager")
    states = patch(model)(ids, output_hidden_states=True)
    assert tokenizer.decode(states.logits[0, -1].argmax()) == " Paris"
    angles, mask = exact.model.rotary_emb(torch.ones(()), torch.arange(5)[None]), torch.full((5, 5), -torch.inf).triu(1)
    for ours, theirs, x in zip(model.model.layers, exact.model.layers, states.hidden_states, strict=False):
        found, _ = ours.self_attn(ours.input_layernorm(x), [each.to(BF16) for each in angles], None)
        assert_near(found, theirs.self_attn(theirs.input_layernorm(x.float()), angles, mask)[0], 0.015)
