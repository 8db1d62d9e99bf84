"""`@triton.autotune` in a simulation, where there is nothing to time."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from tilewright.runtime.simulation import active

_timed_run = Autotuner.run


@contextmanager
def untimed() -> Iterator[None]:
    """A driver's own benchmarker would not do: its made-up times would be kept, on disk too, for the real GPU."""
    with mock.patch.object(Autotuner, "run", _run):
        yield


def _run(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the first configuration that fits the target, counting from the simulation's seed."""
    if not (simulation := active()) or len(tuner.configs) == 1:
        return _timed_run(tuner, *args, **kwargs)
    trial = copy.copy(tuner)
    trial.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = list(trial.prune_configs(kwargs))
    first = simulation.seed % len(configs)
    *earlier, last = configs[first:] + configs[:first]

    def run_with(config: object) -> Any:
        trial.configs, tuner.best_config = [config], config
        return _timed_run(trial, *args, **kwargs)

    for config in earlier:
        try:
            return run_with(config)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):  # what Triton's autotuner passes over
            continue
    return run_with(last)
