"""`tilewright check` for a whole Python program, whose "cuda" tensors then live on the CPU."""

import contextlib
import re
import runpy
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from tilewright import sim
from tilewright.integrations.simulated_gpu import as_cuda
from tilewright.runtime.simulation import Simulation


def run(file: Path, arguments: Sequence[str], target: str | None, **options: Any) -> tuple[sim.Report, int]:
    """The findings of all its launches, and how many there were. It runs until it ends, or up to a hazard."""
    with (
        Simulation(target, **options) as simulation,
        as_cuda(),
        mock.patch.multiple(sys, argv=[str(file), *arguments], path=[str(file.resolve().parent), *sys.path]),
        contextlib.redirect_stdout(sys.stderr),  # standard output is for the result
    ):
        try:
            runpy.run_path(str(file), run_name="__main__")
        except (Exception, SystemExit) as error:
            has_hazard = any(report.hazards for report in simulation.reports)
            if not has_hazard and not (isinstance(error, SystemExit) and not error.code):
                raise sim.SimulationError(_failure(file, error)) from None
    if not simulation.reports:
        raise sim.SimulationError(
            f"{file} ran, and launched no kernel; launch one in it, or give a Tilewright kernel its arguments, as in "
            "--arg 'a=f16[512,512]'"
        )
    hazards = _once_each(found for report in simulation.reports for found in report.hazards)
    warnings = _once_each(found for report in simulation.reports for found in report.warnings)
    return sim.Report(hazards, warnings), len(simulation.reports)


def _once_each(findings: Iterable[sim.Finding]) -> tuple[sim.Finding, ...]:
    """Launches repeat, and compilers unroll, so one fault in the source shows at many PTX lines."""
    firsts: dict[object, sim.Finding] = {}
    for found in findings:
        sources = tuple(re.findall(r"(\S+) at PTX line \d+ \(([^()]*)\)", found.message))
        firsts.setdefault((found.kind, sources or found.lines), found)
    return tuple(firsts.values())


def _failure(file: Path, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    cause = "".join(traceback.format_exception_only(error)).strip()
    return f"{file}:{lines[-1] if lines else 1}: the program stopped before it was all checked, with {cause}"
