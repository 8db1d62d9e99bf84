"""Looks for silent cliffs: lines that move memory far worse than they could, and of which `explain()` says nothing.

Each case runs at a small size in the simulator, which checks its values and counts its traffic. It needs no GPU.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import torch
from benchmarks.kernels.cases import Case
from benchmarks.kernels.catalogue import matching

import tilewright as tw
from tilewright.sim import Traffic

FAR = 2  # a line is a cliff if it takes more than this many times its ideal,
SHARE = 0.25  # and so wastes at least this share of the bytes of the kernel's tensors
_PLACE = re.compile(r"[^/\s]+:\d+")  # file and line


class _Space(NamedTuple):
    unit: str
    unit_bytes: int
    mention: str  # what a remark must speak of to be about this memory


_SPACES = {
    "global": _Space("sectors", 32, ""),
    "shared": _Space("wavefronts", 128, "shared memory"),
    "local": _Space("sectors", 32, "local memory"),
}


class Cliff(NamedTuple):
    place: str
    space: str
    transactions: int
    ideal: int
    is_named: bool

    def __str__(self) -> str:
        counts = f"{self.transactions} {self.space} {_SPACES[self.space].unit} for {self.ideal}"
        return f"{self.place}: {counts}, {'named' if self.is_named else 'SILENT'}"


class Profile(NamedTuple):
    traffic: tuple[Traffic, ...]
    explanation: str
    tensor_bytes: int

    def cliffs(self) -> list[Cliff]:
        spent, ideal = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for each in self.traffic:
            key = next(iter(_PLACE.findall(each.source or "")), "no line"), each.space
            spent[key] += each.transactions
            ideal[key] += each.ideal
        return [
            Cliff(place, space, count, least, self._names(place, space))
            for (place, space), count in spent.items()
            if count > FAR * (least := ideal[place, space])
            and (count - least) * _SPACES[space].unit_bytes >= SHARE * self.tensor_bytes
        ]

    def _names(self, place: str, space: str) -> bool:
        """Only a remark that gives a cost and a remedy counts."""
        remarks = re.findall(rf"^  {re.escape(place)}: (.*likely cost: .*)\n +remedy: ", self.explanation, re.MULTILINE)
        return any(_SPACES[space].mention in remark for remark in remarks)


def profile(case: Case, config: int = 0, target: str = "sm_90a") -> Profile:
    """Raises if a value is wrong."""
    problem = case.shrunk().problem("cpu")
    with tw.simulate(target, count_traffic=True) as simulation:
        built, launch = case.compile(problem, case.configs[config])
        problem.check(launch, case.name)
    size = sum(each.nbytes for each in problem.arguments if isinstance(each, torch.Tensor))
    return Profile(simulation.reports[0].traffic, built.explain(), size)


def _overview(traffic: Iterable[Traffic], space: str) -> str:
    mine = [each for each in traffic if each.space == space]
    spent, ideal = sum(each.transactions for each in mine), sum(each.ideal for each in mine)
    if not ideal:
        return str(spent or "-")
    per_request = sum(each.bytes for each in mine) // sum(each.requests for each in mine)
    return f"{spent / ideal:.1f}, at {per_request} bytes a request"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels.cliffs", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of cases' names, such as norm or /awkward")
    parser.add_argument("--config", type=int, default=0, choices=range(3), help="which of each case's configurations")
    parser.add_argument("--target", default="sm_90a")
    options = parser.parse_args()
    print("| Case | Global sectors over the ideal | Shared wavefronts, likewise | Local sectors | Cliffs |")
    print("|---" * 5 + "|")
    for case in matching(*options.patterns):
        found = profile(case, options.config, options.target)
        cells = [*(_overview(found.traffic, space) for space in _SPACES), "; ".join(map(str, found.cliffs()))]
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
