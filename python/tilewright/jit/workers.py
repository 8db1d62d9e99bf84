"""Lowers kernels in other processes, since a pass holds the GIL.

Each is a fresh interpreter that runs this module. A fork would inherit CUDA and other threads' locks, and the other
ways of `multiprocessing` would run the user's main script again.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Self

from tilewright.jit import compiler
from tilewright_dialect.errors import CompileError, internal_error
from tilewright_lowering.interface import Compiled


class _Worker:
    def __init__(self) -> None:
        reading, writing = os.pipe()  # not standard output, where a `sitecustomize` or a library may print
        self._answers = os.fdopen(reading, "rb")
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(writing)],
                stdin=subprocess.PIPE,
                pass_fds=[writing],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent, which then ends it
            )
        finally:
            os.close(writing)

    def ask(self, question: object) -> Compiled | CompileError:
        assert self.process.stdin
        pickle.dump(question, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self._answers)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self._answers)):
            with contextlib.suppress(OSError):
                pipe.close()


class Workers:
    """A process for each thread that calls `lower`, started when it is first needed."""

    def __init__(self) -> None:
        self._workers: dict[int, _Worker] = {}
        self._lock, self._is_closed = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_closed = True
        for worker in list(self._workers.values()):
            worker.end()

    def lower(self, source: compiler.Source) -> Compiled:
        thread = threading.get_ident()
        with self._lock:
            if self._is_closed:
                raise RuntimeError("compiling was interrupted")
            worker = self._workers.get(thread) or self._workers.setdefault(thread, _Worker())
        try:
            answer = worker.ask((source.exact_text, source.options))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._workers.pop(thread).end()
            cause = f"its process ended with status {worker.process.returncode}"
            raise internal_error("the compiler", cause, source.where) from None
        if isinstance(answer, CompileError):
            raise answer
        return answer


def _serve(answers: int) -> None:
    with os.fdopen(answers, "wb") as pipe, contextlib.suppress(EOFError):
        while True:
            try:
                answer: object = compiler.lower_text(*pickle.load(sys.stdin.buffer))
            except CompileError as error:
                answer = error
            pickle.dump(answer, pipe)
            pipe.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
