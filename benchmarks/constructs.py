"""Times the examples of clusters, flags, tensor lists, sorting and packed types, beside torch or a copy."""

import argparse
import random
import runpy
from collections.abc import Callable
from functools import partial

import torch
from examples import EXAMPLES, OURS, check, example
from timing import Runs, median_seconds

from tilewright import ops


def long_softmax(width: int) -> Runs:
    x, out = torch.randn(2, (1 << 27) // width, width, dtype=torch.bfloat16)
    (ours := partial(example("long_softmax"), x, out))()
    check("long_softmax", out, x.softmax(1))
    return {OURS: ours, "torch": partial(x.softmax, 1), "a copy": partial(out.copy_, x)}


def cumsum() -> Runs:
    x, out = torch.randint(-8, 9, (2, 1 << 28), dtype=torch.float32)
    (ours := partial(example("cumsum"), x, out))()
    check("cumsum", out, x.cumsum(0))
    return {OURS: ours, "torch": partial(torch.cumsum, x, 0, out=out)}


def adamw() -> Runs:
    """300 tensors, from a hundred elements to four million."""
    sizes = random.Random(0)
    ours = [torch.randn(int(10 ** sizes.uniform(2, 6.6))) for _ in range(300)]
    theirs = [each.clone() for each in ours]
    for p, q in zip(ours, theirs, strict=True):
        p.grad = q.grad = torch.randn_like(p)
    own = runpy.run_path(str(EXAMPLES / "adamw.py"))["AdamW"](ours, lr=0.1)
    runs: Runs = {OURS: own.step, "torch, fused": torch.optim.AdamW(theirs, lr=0.1, fused=True).step}
    for step in runs.values():
        step()
    check("adamw", torch.cat(ours), torch.cat(theirs))
    return runs


def sampling() -> Runs:
    """torch only finds the best 64 of each row."""
    logits, sample = torch.randn(64, 1 << 17, dtype=torch.bfloat16), runpy.run_path(str(EXAMPLES / "sampling.py"))
    check("sampling", logits.gather(1, sample["sample"](logits, 64, 0.0, 7)[:, None]), logits.amax(1, True))
    return {OURS: partial(sample["sample"], logits, 64, 0.9, 7), "torch.topk": partial(logits.topk, 64)}


def four_bits(m: int, n: int, k: int, from_library: bool) -> Runs:
    """Groups of 128. cuBLAS has the same weights in bfloat16."""
    x, levels = torch.randn(m, k, dtype=torch.bfloat16), torch.randint(16, (n, k), dtype=torch.uint8)
    packed, scales = levels[:, ::2] | levels[:, 1::2] << 4, torch.rand(k // 128, n).bfloat16()
    weights = ((levels.view(n, -1, 128).bfloat16() - 8) * scales.T[:, :, None]).view(n, k)
    if from_library:
        zeros = torch.full((k // 128, n // 8), 0x77777777, dtype=torch.int32)
        ours = partial(ops.quantised_linear, x, packed.view(torch.int32).T.contiguous(), scales, zeros)
        ours = partial(ours, weight_format="gptq")
    else:
        ours = partial(example("int4_gemm"), x, packed, scales.float().T)
    check("the four-bit GEMM", ours(), x @ weights.T)
    return {OURS: ours, "cuBLAS": partial(torch.mm, x, weights.T)}


CASES: dict[str, Callable[[], Runs]] = {
    **{f"Softmax, rows of {width}": partial(long_softmax, width) for width in (1 << 15, 1 << 17)},
    "Cumulative sum of 2^28": cumsum,
    "AdamW": adamw,
    "Sampling from 128k": sampling,
    **{
        f"{name} {m}, {n}, {k}": partial(four_bits, m, n, k, name == "quantised_linear")
        for name in ("int4_gemm", "quantised_linear")
        for m in (1, 64)
        for n, k in ((8192, 28672), (28672, 8192))
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU and a CUDA build of torch")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n| Work | µs | Speed |\n|---|---|---|")
    for name, case in CASES.items():
        with torch.device("cuda"):
            runs = case()
        seconds = median_seconds(runs, rounds)
        ours = seconds.pop(OURS)
        speeds = ", ".join(f"{time / ours:.2f} of {peer}" for peer, time in seconds.items())
        print(f"| {name} | {ours * 1e6:.1f} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
