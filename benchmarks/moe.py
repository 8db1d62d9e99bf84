"""Times the gathering GEMM and the whole MoE layer beside vLLM's Triton path, on a GPU, and checks each result.

python benchmarks/moe.py [--vllm FOLDER] [--only WORD ...] [--rounds N]

vLLM is timed with its own choice of tiles and with each of TRITON_TILES, and the fastest is shown. Its FP8 layer
is timed as a served model runs it: with Triton, and also with DeepGEMM where `deep_gemm` is installed.
"""

import argparse
import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from results import Result, floor
from timing import median_seconds, parse_for_a_gpu

from tilewright import ops

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16

MODELS = {  # experts, top k, hidden size, expert width
    "qwen3": (128, 8, 2048, 768),
    "mixtral": (8, 2, 4096, 14336),
    "deepseek/8": (32, 8, 7168, 2048),
}
TOKENS = {E4M3: (1, 16, 128, 1024, 4096), BF16: (16, 4096)}
TRITON_TILES = [  # rows, columns, warps, stages, band
    (16, 128, 4, 4, 1),
    (32, 128, 4, 4, 1),
    (64, 128, 4, 3, 32),
    (64, 128, 4, 4, 1),
    (64, 256, 8, 4, 16),
    (128, 128, 8, 4, 16),
    (128, 256, 8, 4, 16),
]


def use_vllm(folder: str | None) -> None:
    """Raises ImportError unless vLLM is installed, or is in `folder`."""
    sys.path[:0] = [folder] if folder else []
    os.environ["VLLM_USE_DEEP_GEMM_E8M0"] = "0"  # plain float32 scales on both sides
    vllm("fused_moe.fused_moe")


def vllm(module: str) -> Any:
    return importlib.import_module(f"vllm.model_executor.layers.{module}")


def triton_configs(rows_per_expert: float, dtype: torch.dtype) -> dict[str, dict[str, int]]:
    """Those whose height is near enough to the experts' to have a chance."""
    return {
        f"{rows}x{columns}, {stages} stages": {
            "BLOCK_SIZE_M": rows,
            "BLOCK_SIZE_N": columns,
            "BLOCK_SIZE_K": 128 // dtype.itemsize,
            "GROUP_SIZE_M": band,
            "num_warps": warps,
            "num_stages": stages,
        }
        for rows, columns, warps, stages, band in TRITON_TILES
        if min(rows_per_expert, 64) <= rows <= max(2 * rows_per_expert, 16)
    }


def random_weights(experts: int, n: int, k: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor | None]:
    weights = torch.randn(experts, n, k, dtype=BF16)
    if dtype == BF16:
        return weights.mul_(k**-0.5), None
    return weights.to(dtype), (torch.rand(experts, n // 128, k // 128) + 0.5) * k**-0.5


def random_routing(kind: str, tokens: int, top_k: int, experts: int) -> torch.Tensor:
    odds = {
        "hot": torch.arange(experts) < top_k,
        "uniform": torch.ones(experts),
        "skewed": 1 / torch.arange(1, experts + 1),
    }
    return odds[kind].float().expand(tokens, -1).multinomial(top_k).int()


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return ((ours.float() - theirs.float()).norm() / theirs.float().norm()).item()


def check(name: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> None:
    if not (error := difference(ours, theirs)) < tolerance:
        raise SystemExit(f"{name}: the results differ by {error:.1e}")


def report(name: str, seconds: dict[str, float], least: float) -> Result:
    ours, peers = seconds.pop("ours"), {"DeepGEMM": seconds.pop("DeepGEMM")} if "DeepGEMM" in seconds else {}
    tiles, triton = min(seconds.items(), key=lambda item: item[1])
    peers = {"Triton": triton} | peers
    columns = "".join(f"{each * 1e6:9.1f} {each / ours:6.2f}" for each in peers.values())
    print(f"{name:28} {ours * 1e6:9.1f} {least / ours:9.2f} {columns:32}  {tiles}")
    return Result(ours, peers, least)


def triton_product(
    a: tuple[Any, Any], b: tuple[Any, Any], out: Any, weights: Any, aligned: Any, top_k: int, config: dict[str, int]
) -> None:
    from triton import language

    vllm("fused_moe.fused_moe").invoke_fused_moe_triton_kernel(
        a[0], b[0], out, a[1], b[1], weights, *aligned, weights is not None, top_k, config, language.bfloat16,
        True, False, False, False, False, [128, 128],
    )  # fmt: skip


def triton_layer(
    x: torch.Tensor, w1: tuple[Any, Any], w2: tuple[Any, Any], weights: torch.Tensor, ids: torch.Tensor, config: Any
) -> torch.Tensor:
    """The launches of vLLM's `TritonExperts` for FP8. It has one fewer than `fused_experts`."""
    kernels, native = vllm("fused_moe.fused_moe"), importlib.import_module("vllm._custom_ops")
    tokens, top_k = ids.shape
    config = config or kernels.try_get_optimal_moe_config(
        w1[0].shape, w2[0].shape, top_k, "fp8_w8a8", tokens, [128, 128]
    )
    rows = vllm("quantization.utils.fp8_utils").per_token_group_quant_fp8(x, 128)
    aligned = kernels._prepare_expert_assignment(ids, config, tokens, top_k, len(w1[0]), None, block_shape=[128, 128])
    first, second = (x.new_empty((tokens, top_k, w[0].shape[1])) for w in (w1, w2))
    triton_product(rows, w1, first, None, aligned, top_k, config)
    middle = native.silu_and_mul_per_block_quant(first.flatten(0, 1), group_size=128, quant_dtype=E4M3)
    triton_product(middle, w2, second, weights, aligned, 1, config)
    native.moe_sum(second, out := torch.empty_like(x))
    return out


def deep_gemm_layer(
    x: torch.Tensor, w1: tuple[Any, Any], w2: tuple[Any, Any], weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """The launches of vLLM's `DeepGemmExperts` on Hopper, which gives DeepGEMM the end of each expert's rows."""
    multiply = importlib.import_module("deep_gemm").m_grouped_fp8_gemm_nt_contiguous
    moving, fp8 = vllm("fused_moe.deep_gemm_utils"), vllm("quantization.utils.fp8_utils")
    *rows, ends, slots, alignment = moving.deepgemm_moe_permute(
        *fp8.per_token_group_quant_fp8(x, 128), ids, len(w1[0]), None, None, use_psum_layout=True
    )
    first, second = (x.new_empty((len(rows[0]), w[0].shape[1])) for w in (w1, w2))
    multiply(tuple(rows), w1, first, ends, use_psum_layout=True)
    middle = fp8.silu_mul_per_token_group_quant_fp8_colmajor(first, expert_ends=ends, expert_alignment=alignment)
    multiply(middle, w2, second, ends, use_psum_layout=True)
    moving.ep_gather(second, ids, weights, slots, None, out := torch.empty_like(x))
    return out


def gemm(kind: str, rounds: int) -> Result:
    """Qwen3's first product alone. Each side's routes are aligned beforehand, to its own block size."""
    (experts, top_k, k, width), tokens = MODELS["qwen3"], 1958
    a, a_scales = torch.randn(tokens, k).to(E4M3), torch.rand(tokens, k // 128) + 0.5
    (b, b_scales), ids = random_weights(experts, 2 * width, k, E4M3), random_routing(kind, tokens, top_k, experts)
    ours, theirs = torch.full((2, tokens, top_k, 2 * width), torch.nan, dtype=BF16)
    aligned = ops.moe_align_block_size(ids, 128, experts)
    runs = {"ours": lambda: ops.moe_gemm((a, a_scales), (b, b_scales), ours, *aligned, top_k=top_k, block_size=128)}
    for name, config in triton_configs(tokens * top_k / experts, E4M3).items():
        blocks = vllm("fused_moe.moe_align_block_size").moe_align_block_size(ids, config["BLOCK_SIZE_M"], experts)
        runs[name] = functools.partial(
            triton_product, (a, a_scales), (b, b_scales), theirs, None, blocks, top_k, config
        )
    seconds = median_seconds(runs, rounds)
    moved = len(ids.unique()) * b[0].nbytes + a.nbytes + ours.nbytes
    check(name := f"gemm fp8 {kind}", ours, theirs, 1e-3)
    return report(name, seconds, floor(moved, 2 * ours.numel() * k, 1))


def layer(name: str, model: str, dtype: torch.dtype, tokens: int, rounds: int) -> Result:
    experts, top_k, hidden, width = MODELS[model]
    w1, w1_scale = random_weights(experts, 2 * width, hidden, dtype)
    w2, w2_scale = random_weights(experts, hidden, width, dtype)
    ids = random_routing("uniform", tokens, top_k, experts)
    arguments = torch.randn(tokens, hidden, dtype=BF16), w1, w2, torch.rand(tokens, top_k), ids
    scales = {"w1_scale": w1_scale, "w2_scale": w2_scale, "block_shape": [128, 128]} if dtype == E4M3 else {}

    def theirs(config: dict[str, int] | None) -> torch.Tensor:
        with vllm("fused_moe").override_config(config):
            return vllm("fused_moe.fused_moe").fused_experts_impl(*arguments, use_fp8_w8a8=dtype == E4M3, **scales)

    configs = {"its own": None} | triton_configs(tokens * top_k / experts, dtype)
    pairs = arguments[0], (w1, w1_scale), (w2, w2_scale), *arguments[3:]
    served = functools.partial(triton_layer, *pairs) if dtype == E4M3 else theirs
    runs = {tiles: functools.partial(served, config) for tiles, config in configs.items()}
    if dtype == E4M3 and importlib.util.find_spec("deep_gemm"):
        runs["DeepGEMM"] = functools.partial(deep_gemm_layer, *pairs)
    ours = ops.fused_experts(*arguments, **scales)
    check(name, ours, theirs(None), 6e-3)
    for run in runs.values():
        check(name, ours, run(), 3e-2)  # their fused re-quantisation rounds otherwise than `fused_experts`
    runs["ours"] = lambda: ops.fused_experts(*arguments, **scales)
    seconds, per_expert = median_seconds(runs, rounds), 3 * hidden * width
    moved = len(ids.unique()) * per_expert * dtype.itemsize + 2 * arguments[0].nbytes
    return report(name, seconds, floor(moved, 2 * ids.numel() * per_expert, dtype.itemsize))


def cases() -> dict[str, Callable[[int], Result]]:
    found = {f"gemm fp8 {kind}": functools.partial(gemm, kind) for kind in ("hot", "uniform", "skewed")}
    for dtype, label in ((E4M3, "fp8"), (BF16, "bf16")):
        for model in MODELS:
            for tokens in TOKENS[dtype]:
                name = f"layer {label} {model} {tokens}"
                found[name] = functools.partial(layer, name, model, dtype, tokens)
    return found


def main(description: str, heading: str, everything: dict[str, Callable[[int], Result]]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vllm", help="a folder that holds the vllm package, if it is not installed")
    parser.add_argument("--only", nargs="+", default=[], help="words that a case's name must have")
    options = parse_for_a_gpu(parser)
    try:
        use_vllm(options.vllm)
    except ImportError as failure:
        parser.error(f"vLLM cannot be imported ({failure}); install it, or pass --vllm")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n{heading}")
    with torch.device("cuda"):
        for name, case in everything.items():
            if set(options.only) <= set(name.split()):
                torch.manual_seed(0)
                case(options.rounds)


if __name__ == "__main__":
    main(__doc__, f"{'us':28} {'ours':>9}  of floor    Triton  speed DeepGEMM  speed  Triton's tiles", cases())
