"""Times the examples: attention beside each of torch's back ends, and the others beside a copy of the same bytes."""

import argparse
import runpy
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from results import Result, floor
from timing import Runs, median_seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm, scaled_dot_product_attention

EXAMPLES = Path(__file__).parents[1] / "examples"
BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
OURS = "Tilewright"
LENGTHS = 4096, 8192, 16384


@cache
def example(name: str, file: str | None = None) -> Callable[..., Any]:
    return runpy.run_path(str(EXAMPLES / f"{file or name}.py"))[name]


def check(name: str, out: torch.Tensor, expected: torch.Tensor) -> None:
    if not (error := (out.float() - expected.float()).norm() / expected.float().norm()) < 5e-3:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2e}")


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def attention(length: int, rounds: int) -> Result:
    q, k, v, out = random(4, 1, heads := 262144 // length, length, 128)

    def torch_on(back_end: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(back_end):
            return scaled_dot_product_attention(q, k, v, is_causal=True)

    runs: Runs = {name: partial(torch_on, back_end) for name, back_end in BACK_ENDS.items()}
    runs[OURS] = partial(example("attention"), q[0], k[0], v[0], out[0])
    runs[OURS]()
    check("attention", out, runs["FlashAttention-2"]())
    seconds, flops = median_seconds(runs, rounds), 2 * heads * length**2 * 128
    rates = " | ".join(f"{1e-12 * flops / seconds[name]:.0f}" for name in (OURS, *BACK_ENDS))
    ours = seconds.pop(OURS)
    print(f"| {heads} heads of {length} | {rates} | {min(seconds.values()) / ours:.2f} |", flush=True)
    return Result(ours, seconds, floor(4 * out.nbytes, flops))


def rows(name: str, rounds: int) -> Result:
    x, out, weight = random(16384, 7168), random(16384, 7168), random(7168)
    arguments, peer = {
        "softmax": ((x, out), partial(torch.softmax, x, 1)),
        "rms_norm": ((x, weight, out), partial(rms_norm, x, weight.shape, weight, 1e-6)),
        "transpose": ((x, out.view(x.T.shape)), x.T.contiguous),
    }[name]
    runs: Runs = {OURS: partial(example(name), *arguments), "torch": peer, "copy": partial(out.copy_, x)}
    runs[OURS]()
    check(name, arguments[-1], peer())
    seconds = median_seconds(runs, rounds)
    rates = " | ".join(f"{2e-9 * x.nbytes / time:.0f}" for time in seconds.values())
    ours = seconds.pop(OURS)
    print(f"| {name}: {len(x)}, {x.shape[1]} | {rates} | {seconds['copy'] / ours:.2f} |", flush=True)
    return Result(ours, seconds, floor(2 * x.nbytes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a build of torch with CUDA")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, bfloat16, medians of {rounds}\n\nTFLOP/s:\n")
    print(f"| Causal attention, head 128 | {OURS} | {' | '.join(BACK_ENDS)} | Ratio to the fastest |\n{'|---' * 5}|")
    for length in LENGTHS:
        attention(length, rounds)
    print(f"\nGB/s:\n\n| Rows, columns | {OURS} | torch | Copy | Ratio to the copy |\n{'|---' * 5}|")
    for name in ("softmax", "rms_norm", "transpose"):
        rows(name, rounds)


if __name__ == "__main__":
    main()
