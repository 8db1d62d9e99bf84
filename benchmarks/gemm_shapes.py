"""Times the bf16 GEMM beside cuBLAS on random shapes, in the three layouts of a linear layer's passes.

Sizes are log-uniform. N and K, and M where it is the contiguous axis, are multiples of 8, 64 or 128, so that half the
operands have rows off the cache's lines. A second, shorter list has odd sizes.
"""

import argparse
import math
import multiprocessing
import os
import random
import statistics
from functools import partial
from typing import NamedTuple

import torch
from gemm_cases import OURS, Case, checked_error, operand, products
from results import Result
from timing import median_seconds, parse_for_a_gpu

import tilewright as tw
from tilewright import ops
from tilewright.ops.gemm import schedulers
from tilewright.ops.gemm.launch import Form, make_plan
from tilewright.runtime.devices import destination

AXES = {"nt": ("MK", "NK"), "nn": ("MK", "KN"), "tn": ("KM", "KN")}
LAYOUTS = tuple(AXES)
FREE = "Not batch invariant"

_MOST_MACS, _MOST_ELEMENTS = 2.5e11, 2.5e8


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    layout: str


HARD = [Shape(*sizes, "nt") for sizes in [(256, 256, 65536), (3000, 3000, 3000), (304, 4096, 4096), (304, 8192, 8192)]]


def random_shapes(seed: int, count: int, unaligned: bool = False) -> list[Shape]:
    rng = random.Random(seed)

    def size(least: int, most: int) -> int:
        return int(math.exp(rng.uniform(math.log(least), math.log(most))))

    shapes: list[Shape] = []
    while len(shapes) < count:
        layout, step = LAYOUTS[len(shapes) % len(LAYOUTS)], rng.choice((8, 8, 64, 128))
        rows = size(1, 512) if rng.random() < 1 / 3 else size(128, 16384)
        sizes = rows, size(128, 24576), size(128, 49152)
        m, n, k = (each | 1 if unaligned else tw.cdiv(each, step) * step for each in sizes)
        m = m if layout == "tn" else rows
        if m * n * k <= _MOST_MACS and max(m * k, n * k, m * n) <= _MOST_ELEMENTS:
            shapes.append(Shape(m, n, k, layout))
    return shapes


def case_of(shape: Shape) -> Case:
    m, n, k, layout = shape
    a, b = (operand(tuple({"M": m, "N": n, "K": k}[axis] for axis in axes), 0) for axes in AXES[layout])
    left, right, d = a if layout[0] == "n" else a.T, b if layout[1] == "n" else b.T, a.new_empty(m, n)

    def ours(a: torch.Tensor, b: torch.Tensor, d: torch.Tensor, is_batch_invariant: bool) -> None:
        ops.set_batch_invariant(is_batch_invariant)
        getattr(ops, f"bf16_gemm_{layout}")(a, b, d)

    runs = {name: partial(ours, a, b, d, is_batch_invariant=name == OURS) for name in (OURS, FREE)}
    runs["cuBLAS"] = partial(torch.mm, left, right, out=d)
    return Case(f"bf16 {layout} {m, n, k}", products(m, n, k, 2), runs, d, lambda: left.float() @ right.float())


def _kernel_of(shape: Shape, is_batch_invariant: bool) -> tuple[tw.Kernel, list[object]]:
    """The GEMM's main kernel, and specs of its arguments."""
    ops.set_batch_invariant(is_batch_invariant)
    a, b, d = case_of(shape).runs[OURS].args
    form = Form(schedulers.dense, *AXES[shape.layout], "MN", 0)
    plan = make_plan(form, tensors := (a, None, b, None, None, d, None))
    given = plan.arguments(tensors)
    specs = [tw.spec(each.shape, each.dtype, each.stride()) if torch.is_tensor(each) else each for each in given]
    return plan.kernel.options(target=destination({}).target.name), specs


def _compile(kernels: list[tuple[tw.Kernel, list[object]]]) -> None:
    for kernel, specs in kernels:
        _ = kernel.compile(*specs).registers  # which runs ptxas too


def compile_all(shapes: list[Shape]) -> None:
    """Forked workers fill the disk cache. They need no GPU."""
    kernels = [_kernel_of(shape, is_on) for shape in shapes for is_on in (False, True)]
    _compile(kernels[:1])  # so that every worker starts with the compiler loaded
    count, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")
    share = tw.cdiv(len(kernels), count)
    workers = [context.Process(target=_compile, args=(kernels[n * share : (n + 1) * share],)) for n in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def measure(shape: Shape, rounds: int) -> Result:
    """Prints a row of the table."""
    case, ours = case_of(shape), (OURS, FREE)
    expected = case.expected()
    for name in ours:
        checked_error(case, name, expected)
    seconds = median_seconds(case.runs, rounds)
    ops.set_batch_invariant(True)
    cells = [f"{1e6 * seconds[OURS]:.1f}", *(f"{seconds['cuBLAS'] / seconds[name]:.2f}" for name in ours)]
    print(f"| {shape.m}, {shape.n}, {shape.k} | {shape.layout} | {' | '.join(cells)} |", flush=True)
    return Result(seconds.pop(OURS), seconds, case.work.floor)


def report(title: str, shapes: list[Shape], rounds: int) -> None:
    print(f"\n| {title}: M, N, K | Layout | us | Speed to cuBLAS | {FREE} |\n{'|---' * 5}|")
    results = [measure(shape, rounds) for shape in shapes]
    print()
    for name in OURS, FREE:
        speeds = [each.peers["cuBLAS"] / each.peers.get(name, each.ours) for each in results]
        mean, slow = statistics.geometric_mean(speeds), sum(speed < 0.85 for speed in speeds)
        print(f"{name}: geometric mean {mean:.3f}, least {min(speeds):.3f}, {slow} of {len(speeds)} under 0.85")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=96, help="of aligned shapes")
    parser.add_argument("--unaligned", type=int, default=12, metavar="COUNT", help="of shapes with odd sizes")
    options = parse_for_a_gpu(parser)
    suites = {
        "Aligned": random_shapes(options.seed, options.count),
        "Unaligned": random_shapes(options.seed, options.unaligned, unaligned=True),
        "Hard": HARD,
    }
    compile_all([shape for shapes in suites.values() for shape in shapes])
    torch.manual_seed(options.seed)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; medians of {options.rounds}")
    for title, shapes in suites.items():
        if shapes:
            report(title, shapes, options.rounds)


if __name__ == "__main__":
    main()
