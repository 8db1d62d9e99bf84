"""`pytest --simulate`. Every pytest run imports this, so it stands outside `tilewright` and imports nothing of it."""

import subprocess
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilewright", "running GPU tests on the CPU, with Tilewright's simulator")
    group.addoption(
        "--simulate",
        metavar="TARGETS",
        type=lambda text: [name.strip() for name in text.split(",")],
        help="run kernels in the simulator for each of these targets, as in --simulate=sm_90a,sm_100a",
    )
    group.addoption(
        "--simulate-seed", metavar="N", type=int, default=0, help="pick another schedule and autotuned configuration"
    )
    group.addoption(
        "--simulate-allow",
        metavar="TEXT",
        action="append",
        default=[],
        help="let a test pass with a hazard whose report has this text, such as norm.py:42; may be repeated",
    )
    group.addoption(
        "--simulate-seconds",
        metavar="S",
        type=float,
        default=60,
        help="skip a test whose launches need more CPU time (default: %(default)s)",
    )
    group.addoption(
        "--simulate-elements",
        metavar="N",
        type=int,
        default=1 << 25,
        help="skip a test that makes a larger tensor (default: %(default)s)",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may already ask whether there is a GPU."""
    if early_config.known_args_namespace.simulate:
        from tilewright.integrations.pytest import SimulatedTests

        early_config.pluginmanager.register(SimulatedTests(early_config), "tilewright-simulation")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Gives each target a process of its own, since modules look at the GPU once, as they are imported."""
    if len(targets := config.option.simulate or ()) < 2:
        return None
    config._ensure_unconfigure()  # ends the capture of output, and this process's simulation
    statuses = []
    for target in targets:
        command = [sys.executable, "-m", "pytest", *map(str, config.invocation_params.args)]
        options = [f"--simulate={target}"]
        if report := getattr(config.option, "xmlpath", None):
            options.append(f"--junitxml={Path(report).with_stem(f'{Path(report).stem}-{target}')}")
        end = command.index("--") if "--" in command else len(command)
        command[end:end] = options
        statuses.append(subprocess.call(command, cwd=config.invocation_params.dir))
        if statuses[-1] == pytest.ExitCode.INTERRUPTED:
            break
    return next((status for status in statuses if status), pytest.ExitCode.OK)
