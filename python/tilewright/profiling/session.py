"""`tw.profile`: takes over the launches inside a `with` block, and profiles each new one."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Self

from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.launch.calls import Call, interceptors
from tilewright.runtime.options import Triple

if TYPE_CHECKING:
    from tilewright.profiling.report import Profile


class Profiler:
    """While it is entered, `reports` gains an item for each kernel that any thread launches on new shapes."""

    def __init__(self, kernel: str | None) -> None:
        if not isinstance(kernel, str | None):
            raise TypeError(f"tw.profile is given a {type(kernel).__name__}; pass a kernel's name, or nothing")
        self.reports: list[Profile] = []
        self._kernel, self._lock = kernel, threading.Lock()
        self._seen: set[Hashable] = set()

    def __enter__(self) -> Self:
        interceptors.append(self._launch)
        return self

    def __exit__(self, *exception: object) -> None:
        interceptors.remove(self._launch)

    def _launch(self, call: Call, extents: Triple, stream: int | None, is_persistent: bool) -> None:
        from tilewright.profiling import recording  # which loads MLIR and NumPy

        shapes = [each.shape for each in call.arguments.values() if isinstance(each, Array)]
        key = call.program.compiled, call.device, extents, *shapes
        is_wanted = self._kernel in (None, call.program.name)
        with self._lock:
            if is_wanted and key not in self._seen and recording.can_profile(call, stream):
                self.reports.append(recording.profiled_launch(call, extents, stream, is_persistent))
                self._seen.add(key)
                return
        call.launch(extents, stream, is_persistent)


def profile(kernel: str | None = None) -> Profiler:
    """`with tw.profile() as profiler:` records when each role of a kernel waits, copies, multiplies and computes.

    Each kernel, or only those named `kernel`, is profiled at its first launch on each set of shapes, and adds to
    `profiler.reports`. Launches have their usual results.
    """
    return Profiler(kernel)
