"""Times the examples: attention beside each of torch's back ends, and the others beside a copy of the same bytes."""

import argparse
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from timing import Runs, median_seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm, scaled_dot_product_attention

EXAMPLES = Path(__file__).parents[1] / "examples"
BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
OURS = "Tilewright"


def example(name: str) -> Callable[..., None]:
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


def check(name: str, out: torch.Tensor, expected: torch.Tensor) -> None:
    if not (error := (out.float() - expected.float()).norm() / expected.float().norm()) < 5e-3:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2e}")


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def time_attention(rounds: int) -> None:
    print(
        f"| Causal attention, head 128 | {OURS} | {' | '.join(BACK_ENDS)} | Ratio to the fastest |\n" + "|---" * 5 + "|"
    )
    attention = example("attention")
    for length in (4096, 8192, 16384):
        q, k, v, out = random(4, 1, heads := 262144 // length, length, 128)

        def torch_on(back_end: SDPBackend, *operands: torch.Tensor) -> torch.Tensor:
            with sdpa_kernel(back_end):
                return scaled_dot_product_attention(*operands, is_causal=True)

        runs: Runs = {name: partial(torch_on, back_end, q, k, v) for name, back_end in BACK_ENDS.items()}
        runs[OURS] = partial(attention, q[0], k[0], v[0], out[0])
        runs[OURS]()
        check("attention", out, runs["FlashAttention-2"]())
        rates = {name: 2e-12 * heads * length**2 * 128 / time for name, time in median_seconds(runs, rounds).items()}
        cells = " | ".join(f"{rates[name]:.0f}" for name in (OURS, *BACK_ENDS))
        print(
            f"| {heads} heads of {length} | {cells} | {rates[OURS] / max(map(rates.get, BACK_ENDS)):.2f} |", flush=True
        )


def time_rows(rounds: int) -> None:
    print(f"| Rows, columns | {OURS} | torch | Copy | Ratio to the copy |\n" + "|---" * 5 + "|")
    x, out, weight = random(16384, 7168), random(16384, 7168), random(7168)
    turned = out.view(x.T.shape)
    cases = {
        "softmax": ((x, out), partial(torch.softmax, x, 1)),
        "rms_norm": ((x, weight, out), partial(rms_norm, x, weight.shape, weight, 1e-6)),
        "transpose": ((x, turned), x.T.contiguous),
    }
    for name, (arguments, peer) in cases.items():
        runs: Runs = {OURS: partial(example(name), *arguments), "torch": peer, "copy": partial(out.copy_, x)}
        runs[OURS]()
        check(name, arguments[-1], peer())
        rates = [2e-9 * x.nbytes / time for time in median_seconds(runs, rounds).values()]
        cells = " | ".join(f"{rate:.0f}" for rate in rates)
        print(f"| {name}: {len(x)}, {x.shape[1]} | {cells} | {rates[0] / rates[2]:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a build of torch with CUDA")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, bfloat16, medians of {rounds}\n\nTFLOP/s:\n")
    time_attention(rounds)
    print("\nGB/s:\n")
    time_rows(rounds)


if __name__ == "__main__":
    main()
