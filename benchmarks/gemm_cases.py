"""What the GEMM benchmarks share: operands, the check of each result, the table and the command line."""

import argparse
import functools
import importlib.util
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from results import Result, floor
from timing import Runs, median_seconds

import tilewright as tw
import tilewright.compat.deep_gemm as ours

OURS, PEERS = "Tilewright", ("DeepGEMM", "cuBLAS")
TOLERANCE = 3e-3


class Work(NamedTuple):
    flops: int = 0
    floor: float | None = None


def products(m: int, n: int, k: int, itemsize: int, groups: int = 1, output_size: int = 2) -> Work:
    """`m` rows in all, which share `groups` matrices B."""
    flops = 2 * m * n * k
    return Work(flops, floor((m + groups * n) * k * itemsize + m * n * output_size, flops, itemsize))


class Case(NamedTuple):
    name: str
    work: Work
    runs: Runs
    d: torch.Tensor | None  # None where each run returns its result
    expected: Callable[[], torch.Tensor]  # NaN where the result may be anything
    initial: float = float("nan")  # what `d` holds before the run that is checked


Suites = dict[str, list[tuple[Callable[..., Case], tuple[int, ...]]]]


def operand(shape: tuple[int, ...], span: int) -> Any:
    """bfloat16 if `span` is 0, and else FP8 with a scale for so many rows, laid out as is fastest."""
    data, (*groups, rows, k) = torch.randn(shape, dtype=torch.bfloat16, device="cuda"), shape
    if not span:
        return data
    scales = torch.rand(*groups, tw.cdiv(rows, span), tw.cdiv(k, 128), device="cuda") + 0.5
    return data.to(torch.float8_e4m3fn), ours.get_mn_major_tma_aligned_tensor(scales) if span == 1 else scales


def exact(given: Any, index: Any = ...) -> torch.Tensor:
    """The numbers that an operand, or a part of it, stands for."""
    if not isinstance(given, tuple):
        return given[index].float()
    data, scales = (each[index] for each in given)
    span = 1 if scales.shape[-2] == data.shape[-2] else 128
    whole = scales.repeat_interleave(span, -2).repeat_interleave(128, -1)
    return data.float() * whole[..., : data.shape[-2], : data.shape[-1]]


def runs_of(function: str, *args: object, **kwargs: object) -> Runs:
    libraries = {OURS: ours}
    if importlib.util.find_spec("deep_gemm"):
        libraries["DeepGEMM"] = importlib.import_module("deep_gemm")
    return {name: functools.partial(getattr(each, function), *args, **kwargs) for name, each in libraries.items()}


def checked_error(case: Case, name: str, expected: torch.Tensor) -> float:
    if case.d is not None:
        case.d.fill_(case.initial)
    returned = case.runs[name]()
    found = case.d if case.d is not None else returned[0] if isinstance(returned, tuple) else returned
    error = ((found.float() - expected).where(~expected.isnan(), 0).norm() / expected.nan_to_num().norm()).item()
    if not error < TOLERANCE:
        raise SystemExit(f"{name} is wrong in '{case.name}': its relative error is {error:.2e}")
    return error


def measure(case: Case, shape: tuple[int, ...], rounds: int) -> Result:
    """Prints a row of the table."""
    expected = case.expected()
    errors = {name: checked_error(case, name, expected) for name in case.runs}
    seconds = median_seconds(case.runs, rounds)
    ratios = {name: seconds[name] / seconds[OURS] for name in PEERS if name in seconds}
    cells = [case.name, ", ".join(map(str, shape)), f"{1e6 * seconds[OURS]:.1f}"]
    flops, least = case.work
    cells += [f"{1e-12 * flops / seconds[OURS]:.0f}", f"{least / seconds[OURS]:.2f}"] if least else ["-", "-"]
    cells += [f"{1e6 * seconds[name]:.1f} ({ratios[name]:.2f})" if name in ratios else "-" for name in PEERS]
    print(f"| {' | '.join(cells)} | {errors[OURS]:.1e} |", flush=True)
    return Result(seconds[OURS], {name: seconds[name] for name in ratios}, least)


def main(description: str, axes: str, suites: Suites, others: dict[str, Callable[[], object]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--suite", action="append", choices=[*suites, *others], help="by default, all")
    parser.add_argument("--shape", action="append", nargs=axes.count(",") + 1, type=int, help=f"{axes}, for each suite")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a build of torch with CUDA")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; medians of {options.rounds}, in microseconds.")
    print("In brackets is a peer's time over ours.")
    for suite in options.suite or ([next(iter(suites))] if options.shape else [*suites, *others]):
        print()
        if suite in others:
            others[suite]()
            continue
        cases = [(suites[suite][0][0], tuple(shape)) for shape in options.shape] if options.shape else suites[suite]
        columns = [suite, axes, OURS, "TFLOP/s", "Floor over ours", *PEERS, "Relative error"]
        print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        results = [measure(make(*shape), shape, options.rounds) for make, shape in cases]
        for name in PEERS:
            if found := [each.peers[name] / each.ours for each in results if name in each.peers]:
                print(f"\nTo {name}: geometric mean {statistics.geometric_mean(found):.3f}, least {min(found):.3f}")
