"""Runs every mutant of every workload on every target, and prints the counts."""

import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click

sys.path.append(str(Path(__file__).parents[1] / "faults"))

from mutants import judge, subject
from workloads import WORKLOADS, on_targets

_COLUMNS = ("mutants", "rejected", "hazard", "warning", "accepted", "survived", "failed")


def _judge_all(name, target):
    if findings := subject(name, target).findings():
        raise click.ClickException(f"{name} on {target} is faulty as it is:\n{findings[0]}")
    return [judge(mutant) for mutant in subject(name, target).mutants()]


def _print_table(title, groups):
    print(f"\n{title:24}" + "".join(f"{column:>10}" for column in _COLUMNS))
    for name, outcomes in groups.items():
        counts = Counter(outcome.simulator for outcome in outcomes)
        counts.update(mutants=len(outcomes), rejected=sum(outcome.is_rejected for outcome in outcomes))
        print(f"{name:24}" + "".join(f"{counts[column]:10}" for column in _COLUMNS))


@click.command(help=__doc__)
@click.option("--jobs", default=1, type=click.IntRange(1), help="Processes to use.")
@click.option("--only", default="", metavar="REGEX", help="Keep the pairs whose 'workload target' matches.")
def main(jobs, only):
    if not (pairs := [pair for pair in on_targets(WORKLOADS) if re.search(only, " ".join(pair))]):
        raise click.UsageError(f"--only {only} matches nothing; the workloads are {', '.join(WORKLOADS)}")
    outcomes = []
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for (name, target), own in zip(pairs, pool.map(_judge_all, *zip(*pairs, strict=True)), strict=True):
            outcomes += own
            verdicts = Counter(outcome.simulator for outcome in own)
            print(
                f"{name} {target}: {len(own)} mutants", *(f"{n} {v}" for v, n in verdicts.items()), sep=", ", flush=True
            )
            for outcome in (outcome for outcome in own if not outcome.is_caught):
                verifier = "rejected" if outcome.is_rejected else "PASSED the verifier"
                print(f"  {outcome.mutant}: {verifier}; simulator: {outcome.simulator}, {outcome.details}", flush=True)
    for key in ("workload", "target"):
        names = dict.fromkeys(getattr(outcome.mutant, key) for outcome in outcomes)
        groups = {name: [each for each in outcomes if getattr(each.mutant, key) == name] for name in names}
        _print_table(key, groups | {"all": outcomes})
    allowed = Counter((each.simulator, each.details) for each in outcomes if each.simulator in ("warning", "accepted"))
    print("", *(f"{count} {verdict}: {rule}" for (verdict, rule), count in allowed.items()), sep="\n")
    sys.exit(not all(outcome.is_caught for outcome in outcomes))


if __name__ == "__main__":
    main()
