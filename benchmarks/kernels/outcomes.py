"""What timing a case gives, and the table that sums the cases up."""

from collections.abc import Callable, Iterable, Mapping
from statistics import geometric_mean, median
from typing import NamedTuple

ROWS = "kernels", "matmul", "compile"


class Side(NamedTuple):
    seconds: float
    config: str = ""
    compile_seconds: float = 0  # of the CPU, from the source to a cubin: the median over the configurations

    def __str__(self) -> str:
        return f"{1e6 * self.seconds:.1f} µs" + (self.config and f", {self.config}, {self.compile_seconds:.2f} s")


class Outcome(NamedTuple):
    ours: Side
    peer: Side
    card: str

    @property
    def speed(self) -> float:
        return self.peer.seconds / self.ours.seconds

    def __str__(self) -> str:
        return f"{self.speed:.2f} | {self.ours} | {self.peer}"


def summary(rows: Iterable[str], outcomes: Mapping[str, Outcome]) -> list[str]:
    def speeds(part: str) -> dict[str, float]:
        return {name: each.speed for name, each in outcomes.items() if part in name}

    compiles = {  # an awkward shape may find its code already compiled
        name.removesuffix("/friendly"): outcomes[name].peer.compile_seconds / outcomes[name].ours.compile_seconds
        for name in speeds("/friendly")
    }
    lines = {
        "kernels": [
            _line("Kernels that users write", "Triton", speeds("/")),
            _line("Their friendly shapes", "Triton", speeds("/friendly")),
            _line("Their awkward shapes", "Triton", speeds("/awkward")),
        ],
        "matmul": [_line("The README's matmul", "cuBLAS", speeds("³"))],
        "compile": [_line("Compiling one of those kernels, median", "Triton", compiles, median)],
    }
    header = ["| Work | Peer | Cases | Speed | Under 0.9 | Worst |", "|---" * 6 + "|"]
    return header + [line for row in rows for line in lines[row] if line]


def _line(
    work: str, peer: str, speeds: Mapping[str, float], average: Callable[[Iterable[float]], float] = geometric_mean
) -> str | None:
    if not speeds:
        return None
    worst, slow = min(speeds, key=speeds.__getitem__), sum(speed < 0.9 for speed in speeds.values())
    return (
        f"| {work} | {peer} | {len(speeds)} | {average(speeds.values()):.2f} | {slow} | {speeds[worst]:.2f}, {worst} |"
    )
