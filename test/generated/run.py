"""The long run over generated kernels: `python test/generated/run.py --count 2000`, with or without `--python`."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

import click
from kernelgen import generator as kernels
from kernelgen.generator import TARGETS
from kernelgen.report import report
from kernelgen.shrink import shrunk
from kernelgen.worker import Worker
from pythongen import generator as programs


@click.command()
@click.option("--python", is_flag=True, help="Test the front end: random Python, compared with CPython's own result.")
@click.option("--count", type=click.IntRange(1), default=200, show_default=True, help="How many kernels.")
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, help="Only these, with failures in full.")
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count(), help="Processes; by default one a core.")
@click.option("--target", "targets", type=click.Choice(TARGETS), multiple=True, help="Seeds take turns among these.")
@click.option("--gpu", is_flag=True, help="Run on an H100 in place of the simulator: sm_80, sm_89 and sm_90a.")
@click.option("--show", is_flag=True, help="Print each kernel and its arguments, and run nothing.")
@click.option("--shrink", is_flag=True, help="Print each failing kernel without the statements that it does not need.")
@click.option("--patience", type=click.IntRange(1), default=60, show_default=True, help="Seconds for one kernel.")
def main(python, count, first_seed, seeds, jobs, targets, gpu, show, shrink, patience):
    """Compares random kernels with a model. Fails on any hazard, warning, crash or mismatch, or on many refusals."""
    generator = programs if python else kernels
    generate = generator.generate
    targets, numbers = targets or TARGETS[: 3 if gpu else None], seeds or range(first_seed, first_seed + count)
    if show:
        print(*(generate(seed, targets[seed % len(targets)]) for seed in numbers), sep="\n")
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TILEWRIGHT_CACHE_MIB", "0")  # none of these kernels will be wanted again
    idle, started = SimpleQueue(), time.monotonic()
    for _ in range(jobs):
        idle.put(Worker(gpu, patience))

    def run(seed):
        target, worker = targets[seed % len(targets)], idle.get()
        outcome = worker.check(partial(generate, seed, target))
        is_ordinary = python and outcome.verdict == "refused" and not seeds
        if outcome.verdict != "clean" and not is_ordinary:
            text = f"{'--python ' * python}--seed {seed} --target {target}: {outcome.verdict}: {outcome.summary}"
            if shrink:
                case = shrunk(generate(seed, target), lambda smaller: worker.check(smaller)[:2] == outcome[:2])
                text += f"\n{case}\n{worker.check(case).details}\n"
            elif seeds:
                text += f"\n{outcome.details}\n"
            print(text, flush=True)
        idle.put(worker)
        return outcome

    with ThreadPoolExecutor(jobs) as threads:
        outcomes = list(threads.map(run, numbers))
    sys.exit(not report(outcomes, time.monotonic() - started, generator.MOST_REFUSED))


if __name__ == "__main__":
    main()
