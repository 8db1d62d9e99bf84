"""The options of `@tw.kernel(...)` and `kernel.options(...)`."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, SupportsIndex, TypedDict

from tilewright_dialect.targets import MAX_CLUSTER_BLOCKS, MAX_WARPS, Target, target_named

Triple = tuple[int, int, int]
Extents = SupportsIndex | Sequence[SupportsIndex]  # one to three
_SEQUENCES = tuple, list
_PADDING: dict[int, tuple[int, ...]] = {1: (1, 1), 2: (1,), 3: ()}


class _ProtocolStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


Stream = int | _ProtocolStream | _TorchStream


class TunableOptions(TypedDict, total=False):
    """The options that a `tw.Config` may set."""

    warps: SupportsIndex | None
    cluster: Extents | None
    pdl: bool


class OptionChanges(TunableOptions, total=False):
    """The options as an author gives them."""

    target: str | None
    stream: Stream | None
    debug: bool


class KernelOptions(NamedTuple):
    target: Target | None = None  # None: the GPU's, or the simulation's
    warps: int = 0  # 0: the compiler's choice
    cluster: Triple = (1, 1, 1)
    pdl: bool = False
    debug: bool = False
    stream: int | None = None  # None: torch's current stream

    def updated(self, changes: Mapping[str, object]) -> "KernelOptions":
        return self._replace(**dict(checked_options(changes)))

    @property
    def code_key(self) -> tuple[object, ...]:
        """The options that the compiled code depends on."""
        return self.target and self.target.name, self.warps, self.cluster, self.pdl, self.debug


def checked_options(changes: Mapping[str, object]) -> tuple[tuple[str, Any], ...]:
    """Each name, with its value as `KernelOptions` holds it."""
    checked = []
    for name, value in changes.items():
        if name not in _CHECKS:
            raise TypeError(f"there is no option '{name}'; the options are {', '.join(_CHECKS)}")
        checked.append((name, _CHECKS[name](value)))
    return tuple(checked)


def checked_target(name: object) -> Target | None:
    if not isinstance(name, str | None):
        raise TypeError(f"target={name!r} is not a name; pass a string such as 'sm_90a'")
    return None if name is None else target_named(name)


def triple(name: str, given: Any) -> Triple:
    """One to three integers, padded with ones."""
    if type(given) is tuple and 1 <= len(given) <= 3:  # most grids, which are worth the haste
        x, y, z = given + _PADDING[len(given)]
        if type(x) is type(y) is type(z) is int:
            return x, y, z
    try:
        extents = tuple(map(operator.index, given if isinstance(given, _SEQUENCES) else (given,)))
    except TypeError:
        raise TypeError(f"{name} is {given!r}; pass one to three integers, as tw.cdiv gives") from None
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"{name} has {len(extents)} extents; pass one to three")
    x, y, z = extents + _PADDING[len(extents)]
    return x, y, z


def _warps(count: object) -> int:
    if count is None:
        return 0
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"warps={count!r} is not an integer; pass one from 1 to {MAX_WARPS}")
    if not 1 <= (warps := count.__index__()) <= MAX_WARPS:
        raise ValueError(f"warps={warps} is more or less than a block can have; choose from 1 to {MAX_WARPS}")
    return warps


def _cluster(shape: object) -> Triple:
    extents = triple("cluster", 1 if shape is None else shape)
    if min(extents) < 1 or math.prod(extents) > MAX_CLUSTER_BLOCKS:
        raise ValueError(
            f"cluster={shape!r} is not a cluster; use positive extents and at most {MAX_CLUSTER_BLOCKS} blocks"
        )
    return extents


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name}={value!r} is not a bool; pass True or False")
    return value


def _stream(stream: object) -> int | None:
    handle = (
        stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else getattr(stream, "cuda_stream", stream)
    )
    if handle is not None and (type(handle) is not int or not 0 <= handle < 1 << 64):
        raise TypeError(f"stream={stream!r} is not a stream; pass a torch.cuda.Stream, or a CUstream as an integer")
    return handle


_CHECKS: dict[str, Callable[[object], object]] = {
    "target": checked_target,
    "warps": _warps,
    "cluster": _cluster,
    "pdl": functools.partial(_switch, "pdl"),
    "stream": _stream,
    "debug": functools.partial(_switch, "debug"),
}
