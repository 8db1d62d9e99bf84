"""The long run over generated kernels: `python test/generated/run.py --count 2000 --jobs 16`."""

import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import click
from kernelgen.generator import TARGETS, generate
from kernelgen.shrink import shrunk
from kernelgen.worker import Worker

MOST_REFUSED = 0.05


def _report(outcomes, seconds):
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    features = Counter(feature for outcome in outcomes if outcome.verdict == "clean" for feature in outcome.features)
    print("\nClean kernels that use each feature:")
    for feature in sorted(features, key=str.lower):
        print(f"{features[feature]:7} {feature}")
    for verdict in ("refused", "failed"):
        if summaries := Counter(outcome.summary for outcome in outcomes if outcome.verdict == verdict):
            print(f"\n{verdict.capitalize()}:", *(f"{n:7} {text}" for text, n in summaries.most_common()), sep="\n")
    share = verdicts["refused"] / len(outcomes)
    print(
        f"\n{len(outcomes)} kernels in {seconds:.0f} s: {verdicts['clean']} clean, "
        f"{verdicts['refused']} refused ({share:.1%}), {verdicts['failed']} failed"
    )
    return not verdicts["failed"] and share < MOST_REFUSED


@click.command()
@click.option("--count", type=click.IntRange(1), default=200, show_default=True, help="How many kernels.")
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, help="Only these, with failures in full.")
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count(), help="Processes; by default one a core.")
@click.option("--target", "targets", type=click.Choice(TARGETS), multiple=True, help="Seeds take turns among these.")
@click.option("--gpu", is_flag=True, help="Run on an H100 in place of the simulator: sm_80, sm_89 and sm_90a.")
@click.option("--show", is_flag=True, help="Print each kernel and its arguments, and run nothing.")
@click.option("--shrink", is_flag=True, help="Print each failing kernel without the statements that it does not need.")
@click.option("--patience", type=click.IntRange(1), default=60, show_default=True, help="Seconds for one kernel.")
def main(count, first_seed, seeds, jobs, targets, gpu, show, shrink, patience):
    """Compares random kernels with NumPy. Fails on any hazard, warning, crash or mismatch, or if 5% are refused."""
    targets, numbers = targets or TARGETS[: 3 if gpu else None], seeds or range(first_seed, first_seed + count)
    if show:
        print(*(generate(seed, targets[seed % len(targets)]) for seed in numbers), sep="\n")
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    idle, started = SimpleQueue(), time.monotonic()
    for _ in range(jobs):
        idle.put(Worker(gpu, patience))

    def run(seed):
        case, worker = generate(seed, targets[seed % len(targets)]), idle.get()
        outcome = worker.check(case)
        if outcome.verdict != "clean":
            text = f"--seed {seed} --target {case.target}: {outcome.verdict}: {outcome.summary}"
            if shrink:
                case = shrunk(case, lambda smaller: worker.check(smaller)[:2] == outcome[:2])
                text += f"\n{case}\n{worker.check(case).details}\n"
            elif seeds:
                text += f"\n{outcome.details}\n"
            print(text, flush=True)
        idle.put(worker)
        return outcome

    with ThreadPoolExecutor(jobs) as threads:
        outcomes = list(threads.map(run, numbers))
    sys.exit(not _report(outcomes, time.monotonic() - started))


if __name__ == "__main__":
    main()
