"""Runs unchanged Triton and Gluon kernels in the simulator. `tw.simulate()` enters this once Triton is loaded."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tilewright.integrations.triton import autotuner, driver

_lock, _restore = threading.Lock(), ExitStack()
_entries = 0


@contextmanager
def simulated() -> Iterator[None]:
    """Triton has one driver for all threads, so ours stays until the last simulation ends."""
    global _entries
    with _lock:
        if not _entries:
            _restore.enter_context(driver.installed())
            _restore.enter_context(autotuner.untimed())
        _entries += 1
    try:
        yield
    finally:
        with _lock:
            _entries -= 1
            if not _entries:
                _restore.close()
