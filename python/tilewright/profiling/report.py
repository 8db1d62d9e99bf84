"""The profile of one launch, as text, as a trace and as a page."""

import os
from pathlib import Path

from tilewright.profiling import limits, perfetto
from tilewright.runtime.built import Built
from tilewright.runtime.launch.signature import Signature
from tilewright.runtime.options import KernelOptions
from tilewright.runtime.program import Program
from tilewright.runtime.timeline import Timeline
from tilewright.show.page import page_for
from tilewright.show.timing import Timing
from tilewright_lowering.support import files

_LEAST_LISTED = 0.01  # of a role's time
_SIMULATED_HERTZ = 1e9


class Profile:
    """Printing it gives the summary, and where each role spends its time."""

    def __init__(self, program: Program, timeline: Timeline, measurement: limits.Measurement | None) -> None:
        """A simulated launch has no `measurement`."""
        self._program, self._timeline, self._measurement = program, timeline, measurement

    @property
    def kernel(self) -> str:
        return self._program.name

    @property
    def microseconds(self) -> float | None:
        """The median time of the kernel without probes, from a cold L2 cache. None in the simulator."""
        return self._measurement.microseconds if self._measurement else None

    @property
    def overhead(self) -> float | None:
        """The fraction by which the probes slowed it. None in the simulator."""
        return self._measurement.overhead if self._measurement else None

    @property
    def summary(self) -> str:
        """One sentence: what bounds the kernel, and how near it is to the card's limit."""
        if not self._measurement:
            return f"{self.kernel} ran in the simulator, which gives the order of its phases but not their times."
        return f"{self.kernel} {limits.verdict(self._timeline, self._measurement)}."

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that https://ui.perfetto.dev opens."""
        hertz = limits.rates_of(self._timeline, self._measurement).hertz if self._measurement else _SIMULATED_HERTZ
        files.write_all({Path(path): perfetto.trace_of(self._timeline, hertz, self.summary).encode()})

    def save_page(self, path: str | os.PathLike[str]) -> None:
        """Writes the page of `tilewright show`, with a tab for the timeline."""
        names = tuple(each.name for each in self._program.compiled.parameters)
        built = Built(self._program, Signature(self.kernel, names, len(names)), KernelOptions())
        page = page_for(built, Timing(self._timeline, self.summary, self._method()))
        files.write_all({Path(path): page.encode(errors="backslashreplace")})

    def __repr__(self) -> str:
        return f"<profile of {self.kernel}>"

    def __str__(self) -> str:
        lines, probes = [self.summary, self._method()], self._timeline.probes
        for role in range(len(probes.roles)):
            shares = [share for share in self._timeline.shares(role) if share.fraction >= _LEAST_LISTED]
            width = max((len(share.phase.name) for share in shares), default=0)
            lines += ["", f"{probes.name_of(role)}:"] if shares else []
            for phase, fraction, runs, cycles in shares:
                lines.append(
                    f"  {fraction:4.0%}  {phase.name:{width}}  {runs:6,.0f} x {cycles:7,.0f} cycles  {phase.place}"
                )
        return "\n".join(lines)

    def _method(self) -> str:
        timeline, measured = self._timeline, self._measurement
        text = f"Blocks sampled: {len(timeline.blocks)}"
        if measured:
            text += f" of {measured.blocks:,}. It takes {self.microseconds:,.1f} us, {self.overhead:+.1%} with probes"
            text += ", so the shares below are rough" * (measured.overhead > limits.MOST_OVERHEAD)
        return (
            text
            + "."
            + " The records ran out before the end, and the rest is taken to be alike." * timeline.is_cut_short
        )
