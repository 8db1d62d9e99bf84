"""Times what a framework sees: a model's layers in transformers, MoE and FP8 training, host time and a call from JAX.

python benchmarks/models.py [--only WORD ...] [--rounds N]

Weights are seeded and random. Speed is the peer's time over ours. Qwen3's cases need `liger-kernel`.
"""

import argparse
import copy
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import MethodType

import torch
from launch import SIZE, add, our_adds
from timing import Runs, median_seconds, median_wall_seconds, parse_for_a_gpu, without_modes
from torch.nn.functional import silu

from tilewright import ops
from tilewright.integrations.torch import FP8Linear

OURS, BF16 = "Tilewright", torch.bfloat16
QWEN3_30B = {
    "hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8, "head_dim": 128,
    "num_attention_heads": 32, "num_key_value_heads": 4, "norm_topk_prob": True, "vocab_size": 1024,
}  # fmt: skip


def distance(name: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> None:
    if not (error := (ours.float() - theirs.float()).norm() / theirs.float().norm()) < tolerance:
        raise SystemExit(f"{name}: the results differ by {error:.1e}")


def report(name: str, seconds: dict[str, float], note: str = "") -> None:
    ours = seconds.pop(OURS)
    speeds = ", ".join(f"{each / ours:.2f} of {peer}" for peer, each in seconds.items())
    print(f"| {name} | {ours * 1e6:.1f} | {speeds}{note} |", flush=True)


def with_liger(model: torch.nn.Module) -> torch.nn.Module:
    """Stands in for the norm and the rotary embedding that transformers fetches from the Hub. That norm is Liger's."""
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction
    from liger_kernel.ops.rope import LigerRopeFunction

    from tilewright.integrations.transformers.patching import rotary_layers

    for module in model.modules():
        if hasattr(module, "variance_epsilon"):
            module.forward = lambda x, norm=module: LigerRMSNormFunction.apply(x, norm.weight, norm.variance_epsilon)
    for layer in rotary_layers(model):
        layer.forward = MethodType(lambda _, *arguments: LigerRopeFunction.apply(*arguments), layer)
    return model


def padded(ids: torch.Tensor) -> dict[str, torch.Tensor]:
    """On the right, after lengths that are evenly spread from half a row to a whole one."""
    rows, length = ids.shape
    return {"attention_mask": torch.arange(length) < torch.linspace(length / 2, length, rows)[:, None]}


def packed(ids: torch.Tensor) -> dict[str, torch.Tensor]:
    """Sequences of 300 tokens, and what is left of each row."""
    return {"position_ids": (torch.arange(ids.shape[1]) % 300).expand_as(ids)}


def qwen3(
    name: str,
    rounds: int,
    trains: bool,
    compiles: bool = False,
    batching: Callable[[torch.Tensor], dict[str, torch.Tensor]] = lambda _: {},
    tokens: int = 8192,
) -> None:
    """Two of its 48 layers on sequences of 2048 tokens, by the clock, so that the host's time counts."""
    sys.path.sort(key=lambda each: Path(each) == Path(__file__).parent)  # it imports another package named `kernels`
    from transformers import Qwen3MoeConfig, Qwen3MoeModel

    from tilewright.integrations.transformers import patch

    theirs = Qwen3MoeModel(Qwen3MoeConfig(num_hidden_layers=2, **QWEN3_30B)).to(BF16)
    ids = torch.randint(QWEN3_30B["vocab_size"], (tokens // 2048, 2048))
    inputs = batching(ids)
    theirs.set_experts_implementation("grouped_mm")
    models = {OURS: patch(copy.deepcopy(theirs)), "grouped_mm": theirs}
    if compiles:
        for layer in *models[OURS].layers, *theirs.layers:
            layer.compile(fullgraph=True)
    else:
        models["grouped_mm with Liger"] = with_liger(copy.deepcopy(theirs))
        selected = models["our experts and attention alone"] = copy.deepcopy(theirs)
        selected.set_experts_implementation("tilewright")
        selected.set_attn_implementation("tilewright")

    def run(model: torch.nn.Module) -> torch.Tensor:
        with torch.set_grad_enabled(trains):
            out = model(ids, use_cache=False, **inputs).last_hidden_state
        if trains:
            model.zero_grad()
            out.backward(out.detach().clone())  # Liger overwrites it
        return out

    with without_modes():
        expected = run(theirs).detach()
        for model in (each for each in models.values() if each is not theirs):
            distance(name, run(model).detach(), expected, 0.1)  # a token near a tie may take another expert
    report(name, median_wall_seconds({who: partial(run, model) for who, model in models.items()}, rounds))


def grouped_experts(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """The layer on torch's grouped GEMM, with no wait for the GPU."""
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(w1), device=x.device), right=True).int()
    gate, up = torch._grouped_mm(x[order // ids.shape[1]], w1.mT, ends).chunk(2, 1)
    rows = torch._grouped_mm(silu(gate) * up, w2.mT, ends)[order.argsort()].view(*ids.shape, -1)
    return (rows * weights[..., None].to(x.dtype)).sum(1)


def moe_training(name: str, rounds: int, tokens: int, hidden: int, width: int, experts: int, top_k: int) -> None:
    x, grad = torch.randn(2, tokens, hidden, dtype=BF16)
    w1 = torch.randn(experts, 2 * width, hidden, dtype=BF16) * hidden**-0.5
    w2 = torch.randn(experts, hidden, width, dtype=BF16) * width**-0.5
    weights, ids = torch.randn(tokens, experts).softmax(1).topk(top_k)
    inputs = [each.requires_grad_() for each in (x, w1, w2, weights)]

    def step(layer: Callable[..., torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(layer(*inputs, ids), inputs, grad)

    def kept_bytes(layer: Callable[..., torch.Tensor]) -> int:
        before = torch.cuda.memory_allocated()
        out = layer(*inputs, ids)
        return torch.cuda.memory_allocated() - before - out.nbytes

    for ours, theirs in zip(step(ops.fused_experts), step(grouped_experts), strict=True):
        distance(name, ours, theirs, 2e-2)
    runs: Runs = {OURS: partial(step, ops.fused_experts), "torch's grouped GEMM": partial(step, grouped_experts)}
    share = kept_bytes(ops.fused_experts) / kept_bytes(grouped_experts)
    report(name, median_seconds(runs, min(rounds, 7)), f", with {share:.2f} of its activation memory")


def fp8_linear(name: str, rounds: int, size: int = 8192) -> None:
    ours, theirs = (kind(size, size, bias=False, dtype=BF16) for kind in (FP8Linear, torch.nn.Linear))
    ours.load_state_dict(theirs.state_dict())
    x, grad = torch.randn(2, size, size, dtype=BF16)
    x.requires_grad_()

    def step(layer: torch.nn.Linear) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(layer(x), (x, layer.weight), grad)

    for found, expected in zip(step(ours), step(theirs), strict=True):
        distance(name, found, expected, 5e-2)
    report(name, median_seconds({OURS: partial(step, ours), "bf16": partial(step, theirs)}, rounds))


def host_time(name: str, rounds: int, tokens: int = 16, calls: int = 20) -> None:
    """So few calls make a batch that none waits for room in the GPU's queue."""
    x, w1, w2 = (torch.randn(shape, dtype=BF16) for shape in [(tokens, 2048), (128, 1536, 2048), (128, 2048, 768)])
    layer = partial(ops.fused_experts, x, w1, w2, *torch.rand(tokens, 128).topk(8))
    launch = partial(our_adds()[0], *torch.randn(3, SIZE), SIZE, 0.5)

    def seconds(run: Callable[[], object]) -> float:
        run()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return (time.perf_counter() - start) / calls

    with without_modes():
        samples = [(seconds(layer), seconds(launch)) for _ in range(rounds)]
    ours, one = map(statistics.median, zip(*samples, strict=True))
    print(f"| {name} | {ours * 1e6:.1f} | as long as {ours / one:.1f} launches of a cached kernel |", flush=True)


def jax_call(name: str, rounds: int, calls: int = 200) -> None:
    """A chain of tiny additions in one `jax.jit`."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # torch's allocator holds most of the card by now
    import jax
    from jax.experimental import pallas
    from jax.experimental.pallas import triton

    from tilewright.integrations.jax import function

    @function
    def ours(x: jax.Array, y: jax.Array) -> jax.Array:
        add[1](x, y, out := x.new_empty(x.shape), 0.0, BLOCK=1024)
        return out

    def kernel(x: jax.Ref, y: jax.Ref, out: jax.Ref) -> None:
        out[...] = x[...] + y[...]

    ones = jax.numpy.ones(1024)
    shape = jax.ShapeDtypeStruct(ones.shape, ones.dtype)
    theirs = pallas.pallas_call(kernel, shape, compiler_params=triton.CompilerParams())

    def chained(call: Callable[..., jax.Array]) -> Callable[[], object]:
        def chain(x: jax.Array, y: jax.Array) -> jax.Array:
            for _ in range(calls):
                x = call(x, y)
            return x

        compiled = jax.jit(chain)
        if (compiled(ones, ones) != calls + 1).any():
            raise SystemExit(f"{name}: a sum is wrong")
        return lambda: compiled(ones, ones).block_until_ready()

    seconds = median_wall_seconds({OURS: chained(ours), "Pallas": chained(theirs)}, rounds)
    report(name, {who: each / calls for who, each in seconds.items()})


CASES: dict[str, Callable[[str, int], None]] = {
    "Qwen3-30B-A3B prefill": partial(qwen3, trains=False),
    "Qwen3-30B-A3B training": partial(qwen3, trains=True),
    "Qwen3-30B-A3B padded training": partial(qwen3, trains=True, batching=padded),
    "Qwen3-30B-A3B packed training": partial(qwen3, trains=True, batching=packed),
    "Qwen3-30B-A3B compiled prefill": partial(qwen3, trains=False, compiles=True),
    "Qwen3-30B-A3B compiled training": partial(qwen3, trains=True, compiles=True),
    "MoE training 24576 1536 256": partial(moe_training, tokens=24576, hidden=1536, width=256, experts=128, top_k=8),
    "MoE training 32768 4096 1024": partial(moe_training, tokens=32768, hidden=4096, width=1024, experts=128, top_k=8),
    "FP8Linear training": fp8_linear,
    "fused_experts host": host_time,
    "JAX call": jax_call,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[], help="words that a case's name must have")
    options = parse_for_a_gpu(parser)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n| Work | µs | Speed |\n|---|---|---|")
    for name, case in CASES.items():
        if set(options.only) <= set(name.split()):
            torch.manual_seed(0)
            with torch.device("cuda"):
                case(name, options.rounds)


if __name__ == "__main__":
    main()
