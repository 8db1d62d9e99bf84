"""What a run hands back: findings, or a refusal."""

from dataclasses import dataclass, field

from tilewright.sim.batch import Shared

_LONGEST_CAUSE = 400


class SimulationError(ValueError):
    """The PTX or the launch cannot be run. The message gives the line or argument, the cause and a remedy."""


def refusal(line: int, cause: str, remedy: str) -> SimulationError:
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    return SimulationError(f"PTX line {line}: {cause}; {remedy}")


@dataclass(frozen=True)
class Finding:
    """One hazard or warning. `lines` holds the PTX lines of the instructions involved, earliest access first."""

    kind: str
    message: str
    lines: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True)
class Report:
    """The outcome of a run. `steps` counts instructions executed, once for all the lanes that ran one together."""

    hazards: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    steps: int = 0

    def __str__(self) -> str:
        parts = [*(f"hazard: {found}" for found in self.hazards), *(f"warning: {found}" for found in self.warnings)]
        return "\n\n".join(parts) or "no hazards"


@dataclass(eq=False, slots=True)
class Site(Shared):
    """One instruction as reports name it, with the registers it uses."""

    line: int
    opcode: str
    source: str | None
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.opcode} at PTX line {self.line}" + (f" ({self.source})" if self.source else "")


class Halt(Exception):
    """Ends the run after a hazard that a GPU would not survive either."""


class Findings(Shared):
    """Collects findings, once per kind and set of instructions."""

    def __init__(self) -> None:
        self.hazards: dict[tuple[str, frozenset[int]], Finding] = {}
        self.warnings: dict[tuple[str, frozenset[int]], Finding] = {}

    def hazard(self, kind: str, message: str, *sites: Site) -> None:
        self._add(self.hazards, kind, message, sites)

    def warning(self, kind: str, message: str, *sites: Site) -> None:
        self._add(self.warnings, kind, message, sites)

    def has_hazard(self, kind: str, *sites: Site) -> bool:
        return (kind, frozenset(site.line for site in sites)) in self.hazards

    def report(self, steps: int) -> Report:
        return Report(tuple(self.hazards.values()), tuple(self.warnings.values()), steps)

    @staticmethod
    def _add(into: dict[tuple[str, frozenset[int]], Finding], kind: str, message: str, sites: tuple[Site, ...]) -> None:
        lines = tuple(site.line for site in sites)
        into.setdefault((kind, frozenset(lines)), Finding(kind, message, lines))


def two_sided(headline: str, first: str, second: str, missing: str) -> str:
    return f"{headline}\n  first:   {first}\n  second:  {second}\n  missing: {missing}"
