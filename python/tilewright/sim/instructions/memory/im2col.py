"""Which pixels a tensor copy in im2col mode reads. Axes run innermost first: channels, W, then any H and D, images."""

from collections.abc import Sequence

import numpy as np

from tilewright.sim.batch import Array


def pixels(start: Sequence[int], count: int, bounds: Sequence[range], shifts: Sequence[int]) -> Array:
    """A row of coordinates, without the channel, for each of `count` pixels.

    The filter's base walks from `start` through `bounds`, its bounding box on each spatial axis, and on into the next
    image. Each pixel lies `shifts` from the base.
    """
    base, walked = list(start), []
    for _ in range(count):
        walked.append(base.copy())
        for axis, bound in enumerate(bounds):
            base[axis] += bound.step
            if base[axis] < bound.stop:
                break
            base[axis] = bound.start
        else:
            base[-1] += 1
    return np.add(walked, [*shifts, 0])
