"""Turns a fault in the compiler itself into an error at the author's line."""

import ctypes
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from mlir import _mlir_libs, ir

from tilewright_dialect.errors import CompileError, internal_error
from tilewright_dialect.locations import source_lines

_FatalErrorHandler = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


@contextmanager
def working_on(location: ir.Location) -> Iterator[None]:
    """Notes on an exception which line of the kernel was being compiled. The innermost note stays."""
    try:
        yield
    except Exception as fault:
        vars(fault).setdefault("kernel_lines", source_lines(location))
        raise


@contextmanager
def reporting_faults(location: ir.Location, activity: str) -> Iterator[None]:
    """Raises any other exception than a `CompileError` as an internal error, at `location` if at no better line."""
    try:
        with working_on(location):
            yield
    except (CompileError, MemoryError):
        raise
    except Exception as fault:
        lines = vars(fault)["kernel_lines"]
        if isinstance(fault, ir.MLIRError) and fault.error_diagnostics:
            lines, cause = source_lines(fault.error_diagnostics[0].location), fault.error_diagnostics[0].message
        else:
            frame = traceback.extract_tb(fault.__traceback__)[-1]
            cause = f"{type(fault).__name__} at {Path(frame.filename).name}:{frame.lineno}: {fault}"
        raise internal_error(activity, cause, lines[0], lines[1:]) from None


def surviving_llvm(work: Callable[[], object]) -> None:
    """Runs `work`, and raises a `RuntimeError` where LLVM would end the process.

    LLVM exits as soon as its handler of fatal errors returns. So the work has a thread of its own, which the handler
    then keeps waiting for good. A child process is no option beside CUDA and the user's threads.
    """
    outcome: Future[object] = Future()

    def park(reason: bytes) -> None:
        outcome.set_exception(RuntimeError(f"LLVM ERROR: {reason.decode(errors='replace')}"))
        threading.Event().wait()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as fault:
            outcome.set_exception(fault)

    llvm, handler = ctypes.CDLL(_mlir_libs._mlir.__file__), _FatalErrorHandler(park)
    llvm.LLVMInstallFatalErrorHandler(handler)
    try:
        threading.Thread(target=run, name="tilewright-llvm", daemon=True).start()
        outcome.result()
    finally:
        llvm.LLVMResetFatalErrorHandler()
