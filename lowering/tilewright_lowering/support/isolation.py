"""Runs work in a child process, because MLIR and LLVM end the process on some input rather than report it."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, TypeVar

T = TypeVar("T")
Announce = Callable[[str], None]

_STDERR = 2


class Crash(Exception):
    """The work ended with neither a result nor a diagnostic."""

    def __init__(self, activity: str, reason: str) -> None:
        super().__init__(activity, reason)
        self.activity, self.reason = activity, reason

    def describe(self, place: str, remedy: str) -> str:
        cause = " ".join(self.reason.split())
        return f"{place}: internal error in {self.activity}\n  cause:  {cause}\n  remedy: {remedy}"


def isolated(work: Callable[[Announce], T]) -> T:
    """The result of `work`, which announces each activity as it starts so that a `Crash` can name it."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)
    with receiver, tempfile.TemporaryFile("w+", buffering=1, encoding="utf-8", errors="replace") as log:
        child = forking.Process(target=_serve, args=(work, sender, log), daemon=True)
        child.start()
        sender.close()
        latest = {}
        with contextlib.suppress(EOFError):
            while True:
                latest.update(receiver.recv())
        child.join()
        log.seek(0)
        printed = log.read()
    activity = latest.get("activity", "starting")
    if child.exitcode or not latest.keys() & {"result", "exception"}:
        # What the child printed about its death ends in a stack dump, which tells a user nothing.
        fatal = next((line for line in printed.splitlines() if "LLVM ERROR" in line or "Assertion" in line), "")
        ending = signal.strsignal(-status) if (status := child.exitcode or 0) < 0 else f"exit status {status}"
        raise Crash(activity, fatal or f"the process was ended ({ending})")
    sys.stderr.write(printed)
    if "exception" in latest:
        raise Crash(activity, latest["exception"])
    return latest["result"]


def _serve(work: Callable[[Announce], object], sender: Connection, log: IO[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.dup2(log.fileno(), _STDERR)
    sys.stderr = log
    try:
        sender.send({"result": work(lambda activity: sender.send({"activity": activity}))})
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        sender.send({"exception": f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"})
