"""Times launches against one another on a GPU, and leaves their arguments as they were."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence

from tilewright.runtime import driver
from tilewright.runtime.arrays import aliasing
from tilewright.runtime.arrays.arguments import Array

_ROUNDS = 25
_ROUNDS_FOR_ALL = 3  # after these, a launch that is clearly slower than the best is timed no more
_CLEARLY_SLOWER = 1.25
_ENOUGH_MICROSECONDS = 100_000  # for one launch, over all its rounds
_FLUSHES_OF_L2 = 4  # long enough, too, for the host to queue the launch before the GPU reaches it


def compare(
    launches: Sequence[Callable[[], None]], written: Sequence[Array], device: int, stream: int, step: Callable[[], None]
) -> list[float]:
    """The median time of each launch, in microseconds. `step` is called as each has its first run.

    Every run starts with a cold L2 cache and with `written` as it is now. The launches take turns, so that a change of
    clock speed falls on all alike.
    """
    queue = driver.Queue(driver.device(device), stream)
    return queue.within(_compare, launches, written, queue, device, step)


def _compare(
    launches: Sequence[Callable[[], None]],
    written: Sequence[Array],
    queue: driver.Queue,
    device: int,
    step: Callable[[], None],
) -> list[float]:
    driver.synchronize()  # other streams would disturb the times, and may be writing between an array's rows
    flush_bytes = _FLUSHES_OF_L2 * driver.device(device).l2_bytes
    with (
        driver.memory(flush_bytes) as flush,
        driver.event(timed=True) as start,
        driver.event(timed=True) as end,
        _preserved(written, queue) as restore,
    ):

        def run(launch: Callable[[], None]) -> float:
            restore()
            queue.clear(flush, flush_bytes)
            queue.record(start)
            launch()
            queue.record(end)
            return driver.microseconds_between(start, end)

        for launch in launches:
            run(launch)  # the first run also moves the code to the GPU
            step()
        times: list[list[float]] = [[] for _ in launches]
        for done in range(_ROUNDS):
            for index in range(len(launches)) if done < _ROUNDS_FOR_ALL else _contenders(times):
                times[index].append(run(launches[index]))
    return [statistics.median(each) for each in times]


def _contenders(times: Sequence[Sequence[float]]) -> list[int]:
    bar = _CLEARLY_SLOWER * min(map(statistics.median, times))
    return [index for index, each in enumerate(times) if min(each) <= bar and sum(each) < _ENOUGH_MICROSECONDS]


@contextlib.contextmanager
def _preserved(arrays: Sequence[Array], queue: driver.Queue) -> Iterator[Callable[[], None]]:
    """Gives the function that puts the arrays back, which is also called at the end."""
    with contextlib.ExitStack() as stack:
        copies = []
        for low, high in {aliasing.span(array) for array in arrays if not array.is_empty}:
            copy = stack.enter_context(driver.memory(high - low))
            queue.copy(copy, low, high - low)
            copies.append((low, copy, high - low))

        def restore() -> None:
            for each in copies:
                queue.copy(*each)

        try:
            yield restore
        finally:
            restore()
            driver.synchronize()
