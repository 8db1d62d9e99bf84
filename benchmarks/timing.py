"""The timer of the GPU benchmarks: device time only, from a cold L2 cache, with the contestants interleaved."""

import argparse
import random
import statistics
import time
from collections.abc import Callable

import torch

Runs = dict[str, Callable[[], object]]
without_modes = torch._C.DisableTorchFunction  # under `with torch.device(...)`, every call of torch runs Python

_FLUSH_BYTES = 256 << 20
_FIRST_DELAY, _LONGEST_DELAY = 1 << 17, 1 << 27  # in cycles of the GPU


def parse_for_a_gpu(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """With `--rounds`. Exits if there is no GPU."""
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU and a CUDA build of torch")
    return options


def median_seconds(runs: Runs, rounds: int) -> dict[str, float]:
    """The median time from the start of each run's first kernel to the end of its last, between two CUDA events.

    The GPU is kept busy until the host has queued the whole run, so slow host code is counted for no one. A sample
    for which that failed is taken again with a longer delay. A run must not wait for the GPU.
    """
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    names, delays = list(runs), dict.fromkeys(runs, _FIRST_DELAY)
    samples: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in runs}
    for run in runs.values():
        run()
    order = random.Random(0)
    for _ in range(rounds):
        order.shuffle(names)  # under a power limit, a run's clock depends on the run before it
        for name in names:
            while not (events := _sample(runs[name], flush, delays[name])):
                delays[name] *= 2
                if delays[name] > _LONGEST_DELAY:
                    raise RuntimeError(f"'{name}' waits for the GPU, so it has no device time of its own")
            samples[name].append(events)
    torch.cuda.synchronize()
    return {name: statistics.median(a.elapsed_time(b) for a, b in pairs) / 1e3 for name, pairs in samples.items()}


def median_wall_seconds(runs: Runs, rounds: int) -> dict[str, float]:
    """By the clock, from an idle GPU to an idle GPU, for runs whose host time counts or that wait for the GPU."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            with without_modes():
                run()  # or it would start with the clocks and the host's caches that another has left
                torch.cuda.synchronize()
                start = time.perf_counter()
                run()
                torch.cuda.synchronize()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in samples.items()}


def _sample(
    run: Callable[[], object], flush: torch.Tensor, delay: int
) -> tuple[torch.cuda.Event, torch.cuda.Event] | None:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(delay)
    flush.zero_()
    start.record()
    run()
    stop.record()
    return None if start.query() else (start, stop)
