"""Times the FP8 GEMM's chosen tiling beside every other candidate, on shapes that the cost model was not fitted to."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
from gemm import fp8
from gemm_cases import OURS, checked_error
from timing import median_seconds, parse_for_a_gpu

from tilewright.ops.core.tiling import SCALE_BLOCK, Tiling
from tilewright.ops.gemm import schedulers
from tilewright.ops.gemm.candidates import candidates
from tilewright.ops.gemm.cost_model import Choice
from tilewright.ops.gemm.launch import Form, make_plan
from tilewright.runtime.devices import destination

WEIGHTS = [(10240, 8192), (8192, 8192), (3584, 18944), (4608, 3584), (2048, 1024)]
SHAPES = [(m, n, k) for m in (2, 40, 120, 512, 1536, 5000) for n, k in WEIGHTS]


def label(tiling: Tiling) -> str:
    return f"{tiling.rows} x {tiling.columns}, {tiling.stages} stages{', in pairs' * (tiling.blocks > 1)}"


def loss(shape: tuple[int, int, int], rounds: int) -> float:
    """The chosen tiling's time over the best one's. Prints a row of the table."""
    case = fp8(*shape)
    a, b, d = case.runs[OURS].args
    tensors, expected = (*a, *b, None, d, None), case.expected()

    def run_with(tiling: Tiling | None) -> Callable[[], None]:
        plan = make_plan(
            Form(schedulers.dense, "MK", "NK", "MN", SCALE_BLOCK), tensors, overruled=tiling and Choice(tiling)
        )
        return partial(plan.launch, *plan.arguments(tensors))

    tilings = {label(each): each for each in candidates(SCALE_BLOCK, destination({}).target)}
    case = case._replace(runs={name: run_with(each) for name, each in (tilings | {OURS: None}).items()})
    for name in case.runs:
        checked_error(case, name, expected)
    seconds = median_seconds(case.runs, rounds)
    chosen, best = seconds.pop(OURS), min(seconds, key=seconds.get)
    print(f"| {', '.join(map(str, shape))} | {1e6 * chosen:.1f} | {best} | {chosen / seconds[best]:.3f} |", flush=True)
    return chosen / seconds[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rounds = parse_for_a_gpu(parser).rounds
    torch.manual_seed(0)
    print("| M, N, K | Chosen, us | Best tiling | Chosen over best |\n" + "|---" * 4 + "|")
    losses = [loss(shape, rounds) for shape in SHAPES]
    print(f"\nGeometric mean {statistics.geometric_mean(losses):.3f}, most {max(losses):.3f}")


if __name__ == "__main__":
    main()
