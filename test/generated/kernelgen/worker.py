"""Keeps a crash or a hang from ending a long run."""

import multiprocessing
from contextlib import suppress

from kernelgen.check import Outcome, check


class Worker:
    """Checks cases in a process of its own, which is replaced if it crashes, hangs or may have lost its GPU."""

    def __init__(self, on_gpu, patience):
        self.on_gpu, self.patience, self.process = on_gpu, patience, None

    def check(self, case):
        """`case` may be a function that makes one, to move that work into the process too."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, self.on_gpu), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.pipe.send(case)
            outcome = self.pipe.recv() if self.pipe.poll(self.patience) else None
        except (EOFError, OSError):
            return Outcome("failed", f"the process died with status {self.stop()}")
        if outcome is None or (self.on_gpu and outcome.verdict == "failed"):
            self.stop()
        return outcome or Outcome("failed", f"no result within {self.patience} seconds")

    def stop(self):
        process, self.process = self.process, None
        process.join(1)
        process.kill()
        process.join()
        return process.exitcode


def _serve(pipe, on_gpu):
    with suppress(EOFError):
        while True:
            case = pipe.recv()
            pipe.send(check(case() if callable(case) else case, on_gpu))
