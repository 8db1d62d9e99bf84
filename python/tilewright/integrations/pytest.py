"""What `pytest --simulate` does for one target. Its options are in `tilewright_pytest`."""

import os
import re
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any, NoReturn

import pytest

from tilewright.integrations.simulated_gpu import NeedsGpuError, as_cuda
from tilewright.runtime.simulation import HazardError, Simulation
from tilewright.sim import Finding, SimulationError, TooLargeError
from tilewright_dialect.targets import TARGETS

# Properties of each test's report, which so reach xdist's controller and the JUnit file.
_LAUNCHES, _ALLOWED = "simulated_launches", "allowed_hazard"
_SURVIVABLE = ("race", "proxy", "in-flight", "uninitialized")  # the hazards after which a launch runs to its end
_CHECK_SECONDS = 0.01


class _TestSimulation(Simulation):
    """Holds each test to its limits, and remembers why a launch ended early, in case the test catches that."""

    def __init__(self, options: Namespace) -> None:
        super().__init__(options.simulate[0], options.simulate_seed, progress=self._check_time)
        self._seconds, self._elements = options.simulate_seconds, options.simulate_elements
        self._allowances = [re.compile(re.escape(text) + r"(?!(?<=\d)\d)") for text in options.simulate_allow]
        self.reset()

    def reset(self) -> None:
        self.reports.clear()
        self.failure: Exception | None = None
        self.skip_reason: str | None = None
        self.allowed: dict[tuple[str, tuple[int, ...]], str] = {}
        self._spent = 0.0

    def run(self, name: str, ptx: str, **launch: Any) -> None:
        self._kernel, self._start = name, time.process_time()
        self._next_check = 0.0
        try:
            super().run(name, ptx, **launch)
        except TooLargeError as error:
            self._skip(f"{name}: {error}")
        except (HazardError, SimulationError) as error:
            if isinstance(error, HazardError) and all(map(self._allows, error.report.hazards)):
                self.allowed |= {(name, found.lines): str(found) for found in error.report.hazards}
                return
            self.failure = self.failure or error
            raise
        finally:
            self._spent += time.process_time() - self._start

    def _allows(self, found: Finding) -> bool:
        return found.kind in _SURVIVABLE and any(allowance.search(str(found)) for allowance in self._allowances)

    def check_size(self, elements: int) -> None:
        if elements > self._elements:
            self._skip(f"it makes a tensor of {elements:,} elements, and --simulate-elements is {self._elements}")

    def _check_time(self, finished: int, blocks: int, steps: int) -> None:
        if (now := time.monotonic()) < self._next_check:  # unlike this clock, the CPU's takes a system call
            return
        self._next_check = now + _CHECK_SECONDS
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
        self._simulation = _TestSimulation(options)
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
                properties += [
                    (_LAUNCHES, len(simulation.reports)),
                    *((_ALLOWED, text) for text in simulation.allowed.values()),
                ]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            properties: dict[str, Any] = dict(report.user_properties)
            launches = properties.get(_LAUNCHES, 0)
            self._counts[f"launches simulated for {self._target}"] += launches
            self._counts["tests that passed with no launch"] += report.passed and not launches
            self._counts["tests with an allowed hazard"] += _ALLOWED in properties

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        counts = "; ".join(f"{what}: {count}" for what, count in self._counts.items() if count)
        terminalreporter.write_line(counts or f"no launch was simulated for {self._target}")
