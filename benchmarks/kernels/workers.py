"""Processes that share one GPU. They compile and check at the same time, but each has the GPU to itself to time."""

import fcntl
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")
_MOST_WORKERS = 16  # each holds a CUDA context and a case's tensors
_PATIENCE = 30  # seconds, after which a worker whose kernel never ends is killed


class Gpu:
    """A lock on a file, which a worker that crashes gives up too."""

    def __init__(self, lock: Path) -> None:
        self._lock = lock

    @contextmanager
    def held(self, alone: bool = False) -> Iterator[None]:
        with self._lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            signal.alarm(_PATIENCE)
            try:
                yield
                torch.cuda.synchronize()
            finally:
                signal.alarm(0)


def run_all(jobs: Mapping[str, Callable[[Gpu], T]]) -> dict[str, T]:
    """Prints each job's result as it ends, and leaves out those that fail. The caller must not have used CUDA."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, context.Manager() as manager:
        # Every compilation is timed, so none may come from a cache.
        os.environ.update(TILEWRIGHT_CACHE_MIB="0", TRITON_ALWAYS_COMPILE="1", TRITON_CACHE_DIR=folder)
        waiting, results = manager.list(list(jobs)), manager.dict()
        count = min(len(jobs), len(os.sched_getaffinity(0)), _MOST_WORKERS)
        arguments = jobs, waiting, results, Gpu(Path(folder, "lock"))
        workers = [context.Process(target=_work, args=arguments) for _ in range(count)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return {name: results[name] for name in jobs if name in results}


def _work(
    jobs: Mapping[str, Callable[[Gpu], T]], waiting: MutableSequence[str], results: MutableMapping[str, T], gpu: Gpu
) -> None:
    torch.set_num_threads(1)
    with suppress(IndexError):  # no job is left
        while name := waiting.pop(0):
            try:
                results[name] = result = jobs[name](gpu)
                print(f"| {name} | {result} |", flush=True)
            except Exception as error:
                print(f"| {name} | failed: {type(error).__name__}: {error} |", flush=True)
                torch.cuda.synchronize()  # ends this worker if a fault has broken its context
            torch.cuda.empty_cache()
