"""What a run hands back: findings, or a refusal."""

from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tilewright.sim.batch import Shared

_LONGEST_CAUSE = 400
_Key: TypeAlias = tuple[str, frozenset[int]]


class SimulationError(ValueError):
    """The PTX or the launch cannot be run. The message gives the line or argument, the cause and a remedy."""


class TooLargeError(SimulationError):
    """The launch is right as far as is known, but larger than the simulator takes."""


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
class Traffic:
    """What one instruction asked of one memory over a whole run.

    A request is one warp's execution of it. `transactions` are 32-byte sectors of global or local memory, or
    wavefronts of shared memory, of which each bank conflict adds one. `ideal` is the fewest that could serve the
    requests if their addresses were better arranged.
    """

    line: int
    opcode: str
    source: str | None
    space: str
    requests: int
    bytes: int
    transactions: int
    ideal: int


@dataclass(frozen=True)
class Report:
    """The outcome of a run. `steps` counts instructions executed, once for all the lanes that ran one together."""

    hazards: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    steps: int = 0
    traffic: tuple[Traffic, ...] = ()  # only if it was asked for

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
        self._hazards: dict[_Key, Finding] = {}
        self._warnings: dict[_Key, Finding] = {}
        self._certain: set[_Key] = set()

    @property
    def hazards(self) -> list[Finding]:
        return list(self._hazards.values())

    def hazard(self, kind: str, message: str, *sites: Site) -> None:
        self.add_hazard(Finding(kind, message, _lines(sites)))

    def add_hazard(self, found: Finding) -> None:
        self._certain.add(_add(self._hazards, found))

    def doubtful_hazard(self, kind: str, message: str, *sites: Site) -> None:
        """One that may yet be shown to be harmless."""
        _add(self._hazards, Finding(kind, message, _lines(sites)))

    def warning(self, kind: str, message: str, *sites: Site) -> None:
        _add(self._warnings, Finding(kind, message, _lines(sites)))

    def is_certain(self, kind: str, *sites: Site) -> bool:
        return (kind, frozenset(_lines(sites))) in self._certain

    def has_only_doubtful_hazards(self) -> bool:
        return bool(self._hazards) and not self._certain

    def demote_hazards(self, excuse: str) -> None:
        for found in self._hazards.values():
            _add(self._warnings, replace(found, message=found.message + excuse))
        self._hazards = {}

    def report(self, steps: int) -> Report:
        return Report(tuple(self._hazards.values()), tuple(self._warnings.values()), steps)


def _lines(sites: tuple[Site, ...]) -> tuple[int, ...]:
    return tuple(site.line for site in sites)


def _add(findings: dict[_Key, Finding], found: Finding) -> _Key:
    key = found.kind, frozenset(found.lines)
    findings.setdefault(key, found)
    return key


def two_sided(headline: str, first: str, second: str, missing: str) -> str:
    return f"{headline}\n  first:   {first}\n  second:  {second}\n  missing: {missing}"
