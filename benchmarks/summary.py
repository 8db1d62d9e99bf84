"""Runs the cases behind the summary in docs/benchmarks.md, then prints that table and draws its chart.

It needs a GPU, DeepGEMM, vLLM and Triton, and matplotlib for the chart. Each case prints its own line as it ends.
"""

import argparse
import statistics
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import examples
import gemm
import gemm_cases
import grouped_gemm
import launch
import memory_bound
import moe
import torch
from results import Result

Measure = Callable[[int], Result]  # takes the number of rounds


class Row(NamedTuple):
    work: str
    peer: str
    rivals: tuple[str, ...]  # each case is held to the fastest of these
    aim: float
    cases: list[Measure]

    def speeds(self, results: Iterable[Result]) -> list[float]:
        return [min(each.peers[name] for name in self.rivals) / each.ours for each in results]


def gemms(cases: Iterable[tuple[Callable[..., gemm_cases.Case], tuple[int, ...]]]) -> list[Measure]:
    return [
        partial(lambda make, shape, rounds: gemm_cases.measure(make(*shape), shape, rounds), *each) for each in cases
    ]


def named(cases: Mapping[str, Measure], *names: str) -> list[Measure]:
    """The cases whose names start with the words of one of `names`."""
    return [partial(_on_gpu, case) for key, case in cases.items() if any(f"{key} ".startswith(f"{n} ") for n in names)]


def _on_gpu(case: Measure, rounds: int) -> Result:
    with torch.device("cuda"):
        return case(rounds)


def rows() -> list[Row]:
    deep_gemm, triton, copy = ("DeepGEMM", ("DeepGEMM",)), ("vLLM's Triton, tuned", ("Triton",)), ("A copy", ("copy",))
    dense, grouped, layers, parts = gemm.SUITES, grouped_gemm.SUITES, moe.cases(), memory_bound.cases()
    sizes = [f"layer fp8 {model} {tokens}" for model in moe.MODELS for tokens in (16, 128, 1024, 4096)]
    attention = [partial(examples.attention, length) for length in examples.LENGTHS]
    return [
        Row("FP8 GEMM, M = 4096", *deep_gemm, 1.03, gemms(dense["large"])),
        Row("The same, from the short source", *deep_gemm, 0.97, gemms(dense["short"])),
        Row("FP8 GEMM, M = 1 to 128", *deep_gemm, 1.15, gemms(dense["small"])),
        Row("Grouped FP8 GEMM", *deep_gemm, 1.03, gemms(grouped["contiguous"] + grouped["masked"])),
        Row("Gathering GEMM, 8 hot experts", *triton, 1.4, named(layers, "gemm fp8 hot")),
        Row("Gathering GEMM, uniform routing", *triton, 1.1, named(layers, "gemm fp8 uniform")),
        Row(
            "FP8 MoE layer, 16 to 4096 tokens", "vLLM's faster path", ("Triton", "DeepGEMM"), 1.2, named(layers, *sizes)
        ),
        Row("Permute", *copy, 0.85, named(parts, "permute fp8", "permute bf16")),
        Row("Combine", *copy, 0.85, named(parts, "combine")),
        Row("Quantise", *copy, 0.85, named(parts, "quantise")),
        Row("RMS norm", *copy, 0.85, [partial(examples.rows, "rms_norm")]),
        Row("bf16 GEMM, 4096³ and 8192³", "cuBLAS", ("cuBLAS",), 0.98, gemms(dense["bf16"][:2])),
        Row("Causal attention, 4k to 16k", "torch's fastest", tuple(examples.BACK_ENDS), 0.9, attention),
        Row("Host time of a launch", "Triton", ("Triton",), 1 / 0.5, [launch.measure]),
        Row("First call of the FP8 GEMM", *deep_gemm, 1 / 0.35, [lambda rounds: gemm.first_call()]),
    ]


def table(measured: list[tuple[Row, list[Result]]]) -> str:
    lines = ["| Work | Peer | Cases | Speed | Least | Aim | Floor over ours |", "|---" * 7 + "|"]
    for row, results in measured:
        speeds, shares = row.speeds(results), [each.floor / each.ours for each in results if each.floor]
        figures = [f"{each:.2f}" for each in (statistics.geometric_mean(speeds), min(speeds), row.aim)]
        share = f"{statistics.geometric_mean(shares):.2f}" if shares else "-"
        lines.append(f"| {' | '.join([row.work, row.peer, str(len(results)), *figures, share])} |")
    return "\n".join(lines)


def draw(measured: list[tuple[Row, list[Result]]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(9, 0.32 * len(measured) + 1), layout="constrained")
    for place, (row, results) in enumerate(measured):
        speeds = row.speeds(results)
        mean = axes.barh(place, statistics.geometric_mean(speeds) - 1, 0.6, left=1, color="#9cc3e6")
        (cases,) = axes.plot(speeds, [place] * len(speeds), ".", color="#1f4e79")
        (aim,) = axes.plot(row.aim, place, "|", color="#c55a11", markersize=14, markeredgewidth=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.7, 0.85, 1, 1.2, 1.5, 2, 3], map(str, ticks))
    axes.set_yticks(range(len(measured)), [f"{row.work} ({row.peer})" for row, _ in measured])
    axes.set_xlabel("The peer's time over ours")
    axes.legend([mean, cases, aim], ["Geometric mean", "One case", "Aim"], loc="upper right")
    axes.minorticks_off()
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", help="a folder that holds the vllm package, if it is not installed")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU and a CUDA build of torch")
    try:
        import deep_gemm  # noqa: F401

        moe.use_vllm(options.vllm)
    except ImportError as failure:
        parser.error(f"a peer cannot be imported ({failure}); install it, or run the other benchmarks")
    torch.manual_seed(0)
    measured = [(row, [case(options.rounds) for case in row.cases]) for row in rows()]
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n{table(measured)}")
    if options.chart:
        draw(measured, options.chart)


if __name__ == "__main__":
    main()
