"""Models of transformers on small configurations, with random weights."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers", minversion="5.27")  # the dev extra has it, so CI never skips

from transformers.integrations import finegrained_fp8  # noqa: E402

import tilewright.integrations.transformers  # noqa: E402, F401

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
