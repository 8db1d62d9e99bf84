"""Finds a problem's best configuration: on disk, or by compiling and timing those that fit."""

import contextlib
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import PurePath

from tqdm import tqdm

from tilewright.jit.compiler import Lower, Source
from tilewright.jit.kernel import Kernel
from tilewright.jit.workers import Workers
from tilewright.runtime import devices
from tilewright.runtime.arrays.nesting import leaves
from tilewright.runtime.launch.calls import Call, ordered
from tilewright.runtime.launch.grids import NO_GRID, Grid, GridError, Grids
from tilewright.runtime.program import TooLarge
from tilewright.runtime.storage import records, store
from tilewright.tuning import keys
from tilewright.tuning.configs import Config, Tuning
from tilewright_dialect.errors import CompileError

FORMAT = 1
_MOST_WORKERS = 16  # each holds its own MLIR
_DOES_NOT_FIT = CompileError, GridError, TooLarge

turn = threading.RLock()  # two searches at once would disturb each other's times


@dataclass(frozen=True)
class _Stored:
    """A search's result on disk. Each tuple has an item for each configuration."""

    format: int
    best: int
    microseconds: tuple[float | None, ...]
    dropped: tuple[str | None, ...]


def _reason(error: Exception) -> str:
    if isinstance(error, CompileError):
        where = f"{PurePath(error.where.file).name}:{error.where.line}"  # it is stored, and the folder may move
        return f"{where}: {error.summary}" + (f": {error.cause}" if error.cause else "")
    return str(error)


class Search:
    """Each step drops the configurations that it finds not to fit, so that none reaches a costlier one."""

    def __init__(
        self,
        kernel: Kernel,
        configs: Sequence[Config],
        grid: Grid,
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
    ) -> None:
        self._kernel, self._configs, self._grid, self._args, self._kwargs = kernel, configs, grid, args, kwargs
        self._name = kernel._signature.kernel
        self._dropped: dict[Config, Exception] = {}

    def first_that_fits(self, seed: int) -> Tuning:
        start = seed % len(self._configs)
        for config in (*self._configs[start:], *self._configs[:start]):
            with self._dropping(config):
                self._translate(config)
                self._compile(config, None)
                return Tuning(config, "simulated", {}, self._reasons())
        raise self._nothing_fits()

    def fastest(self, ordinal: int, sizes: object, progress: bool) -> Tuning:
        from tilewright.runtime import driver

        sources = {}
        for config in self._configs:
            with self._dropping(config):
                sources[config] = self._translate(config)
        # The IR stands for the kernel, its helpers, its constants and the kinds of its arguments.
        code = [(each.exact_text, each.options) if (each := sources.get(c)) else None for c in self._configs]
        numbers = [[v for v in c.constants.values() if type(v) is int] for c in self._configs]  # a grid may use them
        gpu = driver.device(ordinal)
        problem = FORMAT, gpu.name, gpu.capability, gpu.sm_count, sizes
        if tuning := self._recall(key := keys.key(problem, code, numbers)):
            return tuning
        if tuning := self._recall(keys.first_key(problem, code, numbers)):
            self._remember(key, tuning)
            return tuning
        stream = devices.chosen_stream(ordinal, self._kernel._options.stream)
        if driver.Queue(gpu, stream).is_capturing():
            raise RuntimeError(
                f"{self._name} is not yet tuned for these arguments, and cannot be timed while a CUDA graph is "
                "captured; launch it once before the capture"
            )
        with tqdm(desc=f"{self._name}: compiling", total=len(sources), leave=False, disable=not progress) as bar:
            calls = self._compile_all(list(sources), bar.update)
            bar.set_description(f"{self._name}: timing", refresh=False)
            bar.reset(total=len(calls))
            times = self._time(calls, ordinal, stream, bar.update)
        tuning = Tuning(min(times, key=times.__getitem__), "measured", times, self._reasons())
        self._remember(key, tuning)
        if progress:
            print(
                f"{self._name}: chose {tuning.best} at {times[tuning.best]:.1f} us; "
                f"{len(times)} timed, {len(tuning.dropped)} dropped",
                file=sys.stderr,
            )
        return tuning

    @contextlib.contextmanager
    def _dropping(self, config: Config) -> Iterator[None]:
        try:
            yield
        except _DOES_NOT_FIT as error:
            self._dropped[config] = error

    def _reasons(self) -> dict[Config, str]:
        return {config: _reason(self._dropped[config]) for config in self._configs if config in self._dropped}

    def _nothing_fits(self) -> Exception:
        first = self._configs[0]
        error = self._dropped[first]
        error.add_note(f"That is for {first}. No other configuration of {self._name} fits either.")
        return error

    def _translate(self, config: Config) -> Source:
        kernel = self._kernel.options(**config.options)
        source = kernel._source(self._args, {**self._kwargs, **config.constants})
        if self._grid is not NO_GRID:
            Grids(source.name, source.constants, kernel._options.cluster, None).extents(self._grid)
        return source

    def _compile(self, config: Config, lower: Lower | None) -> Call:
        """The lowering gives up as soon as it has allocated too much, and so never reaches LLVM or `ptxas`."""
        kernel = self._kernel.options(**config.options)
        call = kernel._check(self._grid, self._args, {**self._kwargs, **config.constants}, lower).call
        if call.device >= 0:
            call.program.loaded_on(call.device)
        return call

    def _compile_all(self, configs: Sequence[Config], step: Callable[[], None]) -> dict[Config, Call]:
        count = max(min(len(configs), len(os.sched_getaffinity(0)), _MOST_WORKERS), 1)
        calls = {}
        with contextlib.ExitStack() as stack:
            pool = ThreadPoolExecutor(count)
            stack.callback(pool.shutdown, cancel_futures=True)
            lower = stack.enter_context(Workers()).lower if count > 1 else None
            futures = {pool.submit(self._compile, config, lower): config for config in configs}
            for future in as_completed(futures):
                with self._dropping(futures[future]):
                    calls[futures[future]] = future.result()
                step()
        if not calls:
            raise self._nothing_fits()
        return {config: calls[config] for config in configs if config in calls}

    def _time(
        self, calls: Mapping[Config, Call], device: int, stream: int, step: Callable[[], None]
    ) -> dict[Config, float]:
        from tilewright.tuning import timing

        launches = [
            functools.partial(call.packed().run, call.program.grids_on(device).extents(self._grid), stream)
            for call in calls.values()
        ]
        written = [array for call in calls.values() for array in call.written]
        with ordered(leaves([*self._args, *self._kwargs.values()]), device, stream):
            return dict(zip(calls, timing.compare(launches, written, device, stream, step), strict=True))

    def _remember(self, key: str, tuning: Tuning) -> None:
        times, reasons = (tuple(map(each.get, self._configs)) for each in (tuning.microseconds, tuning.dropped))
        stored = _Stored(FORMAT, self._configs.index(tuning.best), times, reasons)  # type: ignore[arg-type]
        store.write(key, "tuning", json.dumps(records.plain(stored)).encode())

    def _recall(self, key: str) -> Tuning | None:
        try:
            stored = records.typed(_Stored, json.loads(store.read(key, "tuning") or b"null"))
            times = {c: time for c, time in zip(self._configs, stored.microseconds, strict=True) if time is not None}
            reasons = {c: reason for c, reason in zip(self._configs, stored.dropped, strict=True) if reason}
            best = self._configs[stored.best]
            if stored.format != FORMAT or best in self._dropped:
                return None
        except (ValueError, IndexError, RecursionError):
            return None
        with self._dropping(best):  # it may not fit a later version of the compiler
            self._compile(best, None)
            return Tuning(best, "disk", times, reasons | self._reasons())
        return None
