"""What `pytest --simulate` does for one target. Its options are in `tilewright_pytest`."""

import os
import time
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any, NoReturn

import pytest

from tilewright.integrations.simulated_gpu import NeedsGpuError, as_cuda
from tilewright.runtime.simulation import HazardError, Simulation
from tilewright.sim import SimulationError, TooLargeError
from tilewright_dialect.targets import TARGETS

_LAUNCHES = "simulated_launches"  # a property of each test's report, which so reaches xdist's controller


class _TestSimulation(Simulation):
    """Holds each test to its limits, and remembers why a launch ended early, in case the test catches that."""

    def __init__(self, target: str, seed: int, seconds: float, elements: int) -> None:
        super().__init__(target, seed, progress=self._check_time)
        self._seconds, self._elements = seconds, elements
        self.reset()

    def reset(self) -> None:
        self.reports.clear()
        self.failure: Exception | None = None
        self.skip_reason: str | None = None
        self._spent = 0.0

    def run(self, name: str, ptx: str, **launch: Any) -> None:
        self._kernel, self._start = name, time.process_time()
        try:
            super().run(name, ptx, **launch)
        except TooLargeError as error:
            self._skip(f"{name}: {error}")
        except (HazardError, SimulationError) as error:
            self.failure = self.failure or error
            raise
        finally:
            self._spent += time.process_time() - self._start

    def check_size(self, elements: int) -> None:
        if elements > self._elements:
            self._skip(f"it makes a tensor of {elements:,} elements, and --simulate-elements is {self._elements}")

    def _check_time(self, finished: int, blocks: int, steps: int) -> None:
        spent, left = time.process_time() - self._start, self._seconds - self._spent
        is_hopeless = finished and spent > left / 8 and spent * blocks / finished > 4 * left
        if spent > left or is_hopeless:
            self._skip(f"{self._kernel} would take it past --simulate-seconds, which is {self._seconds:g}")

    def _skip(self, cause: str) -> NoReturn:
        self.skip_reason = f"too large to simulate: {cause}"
        pytest.skip(self.skip_reason, allow_module_level=True)


class SimulatedTests:
    def __init__(self, config: pytest.Config) -> None:
        options = config.known_args_namespace
        if unknown := [name for name in options.simulate if name not in TARGETS]:
            raise pytest.UsageError(f"--simulate has no target {unknown[0]!r}; choose from {', '.join(TARGETS)}")
        if os.environ.get("TRITON_INTERPRET", "0") not in ("", "0"):
            raise pytest.UsageError("with TRITON_INTERPRET set, Triton makes no PTX for --simulate to check; unset it")
        self._target, self._counts = options.simulate[0], Counter[str]()
        self._simulation = _TestSimulation(
            self._target, options.simulate_seed, options.simulate_seconds, options.simulate_elements
        )
        entered = ExitStack()
        config.add_cleanup(entered.close)
        entered.enter_context(self._simulation)
        entered.enter_context(as_cuda(self._simulation.check_size))

    def pytest_runtest_logstart(self) -> None:
        self._simulation.reset()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, simulation = (yield), self._simulation
        failure, reason = simulation.failure, simulation.skip_reason
        simulation.failure = simulation.skip_reason = None
        if call.excinfo and call.excinfo.errisinstance(NeedsGpuError):
            reason = str(call.excinfo.value)
        if failure:
            if not (hasattr(report, "wasxfail") and report.skipped):
                report.outcome, report.longrepr = "failed", report.longrepr if report.failed else str(failure)
            if report.failed and str(failure).partition("\n")[0] not in report.longreprtext:
                report.sections.append(("Simulator", str(failure)))
        elif reason:
            report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, reason)
        if call.when == "call":
            for properties in item.user_properties, report.user_properties:
                properties.append((_LAUNCHES, len(simulation.reports)))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            launches = dict(report.user_properties).get(_LAUNCHES, 0)
            assert isinstance(launches, int)
            self._counts.update(launches=launches, idle=report.passed and not launches)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        launches, idle = self._counts["launches"], self._counts["idle"]
        note = f"; tests that passed without one: {idle}" if idle else ""
        terminalreporter.write_line(f"launches simulated for {self._target}: {launches}{note}")
