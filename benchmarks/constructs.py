"""Times the examples of clusters, flags, tensor lists, sorting and packed types, beside their peers."""

import argparse
import importlib.util
import random
import statistics
from collections.abc import Callable
from functools import partial

import sorting_twins
import torch
from examples import OURS, check, example
from timing import Runs, median_seconds, parse_for_a_gpu
from torch.nn.functional import cross_entropy, rms_norm

import tilewright as tw
from tilewright import ops


def long_rows(name: str, width: int) -> Runs:
    x, out = torch.randn(2, (1 << 27) // width, width, dtype=torch.bfloat16)
    gains, labels, losses = torch.rand(width, dtype=x.dtype), torch.randint(width, (len(x),)), torch.empty(len(x))
    arguments, result, by_torch, quack, theirs = {
        "softmax": ((out,), out, partial(x.softmax, 1), "softmax.softmax_fwd", ()),
        "rms_norm": (
            (gains, out, 1e-6), out, partial(rms_norm, x, (width,), gains, 1e-6), "rmsnorm.rmsnorm_fwd", (gains,),
        ),
        "cross_entropy": (
            (labels, losses), losses, partial(cross_entropy, x, labels, reduction="none"),
            "cross_entropy.cross_entropy_fwd", (labels,),
        ),
    }[name]  # fmt: skip
    runs: Runs = {OURS: partial(example(name, "long_rows"), x, *arguments), "torch": by_torch}
    runs[OURS]()
    check(name, result, by_torch())
    if importlib.util.find_spec("quack"):
        module, function = quack.split(".")
        runs["QuACK"] = partial(getattr(importlib.import_module(f"quack.{module}"), function), x, *theirs)
    return runs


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
    own = example("AdamW", "adamw")(ours, lr=0.1)
    runs: Runs = {OURS: own.step, "torch, fused": torch.optim.AdamW(theirs, lr=0.1, fused=True).step}
    for step in runs.values():
        step()
    check("adamw", torch.cat(ours), torch.cat(theirs))
    return runs


def sampling(rows: int) -> Runs:
    logits = torch.randn(rows, 1 << 17, dtype=torch.bfloat16)
    sides = {OURS: example("sample", "sampling")}
    sides |= {f"Triton {part}": partial(sorting_twins.sample, part=part) for part in (2048, 4096, 8192)}
    for name, sample in sides.items():
        check(name, logits.gather(1, sample(logits, 64, 0.0, 7)[:, None]), logits.amax(1, True))
    return {name: partial(sample, logits, 64, 0.9, 7) for name, sample in sides.items()}


@tw.kernel
def sort_row(x, out, WIDTH: tw.Const):
    tw.store(out, (tw.block_id(0), 0), tw.sort(tw.load(x, (tw.block_id(0), 0), (WIDTH,))))


def sorting(width: int) -> Runs:
    x, out = torch.randn(2, (1 << 23) // width, width)
    runs: Runs = {OURS: partial(sort_row[len(x)], x, out, width)}
    for warps in 1, 2, 4, 8:
        if width <= 1024 * warps:
            runs[f"Triton {warps}"] = partial(sorting_twins.sort_row[(len(x),)], x, out, width, num_warps=warps)
    for name, run in runs.items():
        out.zero_(), run()
        check(name, out, x.sort().values)
    return runs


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
    **{
        f"{name} {width}": partial(long_rows, name, width)
        for name in ("softmax", "rms_norm", "cross_entropy")
        for width in (1 << n for n in range(10, 19))
    },
    "cumsum": cumsum,
    "AdamW": adamw,
    **{f"sampling {rows}": partial(sampling, rows) for rows in (1, 64, 256)},
    **{f"sorting {width}": partial(sorting, width) for width in (256, 1024, 4096)},
    **{
        f"{name} {m} {n} {k}": partial(four_bits, m, n, k, name == "quantised_linear")
        for name in ("int4_gemm", "quantised_linear")
        for m in (1, 16, 32, 64)
        for n, k in ((8192, 28672), (28672, 8192))
    },
}


def measure(name: str, rounds: int) -> float:
    """Prints a row, and gives our speed to the fastest peer. Of a peer's numbered configurations, the best counts."""
    with torch.device("cuda"):
        runs = CASES[name]()
    seconds = median_seconds(runs, rounds)
    ours, peers = seconds.pop(OURS), {}
    for peer, time in sorted(seconds.items(), key=lambda item: item[1]):
        peers.setdefault(peer.rstrip(" 0123456789"), time / ours)
    print(f"| {name} | {ours * 1e6:.1f} | {', '.join(f'{x:.2f} of {peer}' for peer, x in peers.items())} |", flush=True)
    return min(peers.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[], help="words that a case's name must have")
    options = parse_for_a_gpu(parser)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n| Work | µs | Speed |\n|---|---|---|")
    speeds: dict[str, list[float]] = {}
    for name in CASES:
        if set(options.only) <= set(name.split()):
            speeds.setdefault(name.split()[0], []).append(measure(name, options.rounds))
    for kind, found in speeds.items():
        print(f"{kind}: geometric mean {statistics.geometric_mean(found):.2f}, least {min(found):.2f}")


if __name__ == "__main__":
    main()
