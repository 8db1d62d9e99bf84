"""Replays a host function's launches for a call that differs from an earlier one only in its tensors' addresses.

The function's checks, plans and launch guards all depend on shapes alone, and cost several times what the driver does.
A replay skips them: it allocates the results and one block of scratch memory, patches the addresses and submits.
"""

import enum
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate, combinations
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays import aliasing
from tilewright.runtime.arrays.arguments import ALIGNMENT, Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.launch import abi, autograd
from tilewright.runtime.launch.calls import Call, interceptors
from tilewright.runtime.launch.launchable import Recent
from tilewright.runtime.options import Triple

if TYPE_CHECKING:
    from tilewright.runtime import driver

Function = TypeVar("Function", bound=Callable[..., object])

_CALLS_BEFORE_RECORDING = 2  # a recording costs about ten calls, so shapes that come only once or twice get none
_MOST_SCRATCH = 512 << 20  # a replay holds all of it at once, and beyond this the GPU's time hides the host's
_SCRATCH_ALIGNMENT, _WORD = 512, 8
_PLAIN = frozenset({bool, int, float, str})


class _Unrepeatable(Exception):
    pass


class _Launch(NamedTuple):
    call: Call
    extents: Triple
    stream: int | None
    allocations: int  # made before it. A later one may have the address of a copy that torch made for this launch


@dataclass
class _Recording:
    allocations: list[Any] = field(default_factory=list)  # kept alive, so that each address has one owner
    launches: list[_Launch] = field(default_factory=list)
    scratch_bytes: int = 0


_recording: ContextVar[_Recording | None] = ContextVar("tilewright.recording", default=None)


def allocated(tensor: Any, is_result: bool = False) -> Any:
    """A replayed function must pass each new tensor through this, and write it only by launches.

    Only what is not known to be a result counts towards the limit on scratch memory.
    """
    if recording := _recording.get():
        recording.allocations.append(tensor)
        recording.scratch_bytes += 0 if is_result else tensor.nbytes
        if recording.scratch_bytes > _MOST_SCRATCH:
            recording.allocations.clear()
    return tensor


def _intercept(call: Call, extents: Triple, stream: int | None, is_persistent: bool) -> None:
    if recording := _recording.get():
        recording.launches.append(_Launch(call, extents, stream, len(recording.allocations)))
    call.launch(extents, stream, is_persistent)


class _Place(NamedTuple):
    """Bytes that had the addresses from `start` to `stop`. A replay finds them `offset` after its address `base`."""

    start: int
    stop: int
    base: int
    offset: int = 0


class _Step:
    """A launch, and the words of its parameters that depend on addresses."""

    def __init__(self, call: Call, extents: Triple, places: Sequence[_Place], inputs: int) -> None:
        from tilewright.runtime import driver

        compiled = call.program.compiled
        self.function, self.extents = call.program.loaded_on(call.device), extents
        passed: list[Any] = [call.arguments[each.name] for each in compiled.parameters]
        items = abi.entry_arguments(compiled, passed, driver.tensor_map, abi.pointer_bytes)
        self.items = [item + bytes(-len(item) % _WORD) for item in items]
        found = {n: _find(each, places) for n, each in enumerate(passed) if isinstance(each, Array)}
        if any(base < inputs and compiled.parameters[n].written for n, (base, _) in found.items()):
            raise _Unrepeatable  # autograd would have to be told
        self.pointers: list[tuple[int, int, int]] = []
        self.maps: list[tuple[slice, Callable[[int], bytes | None], int, int]] = []
        starts = accumulate(map(len, self.items), initial=0)
        for (kind, position, number), at in zip(abi.entry_layout(compiled), starts, strict=False):
            if kind == "address":
                self.pointers.append((at // _WORD, *found[position]))
            elif kind == "map" and (request := abi.map_request(compiled.tensor_maps[number], passed[position])):
                self.maps.append((slice(at, at + abi.MAP_BYTES), driver.map_encoder(request), *found[position]))

    def new_launch(self) -> "tuple[driver.Launch, memoryview, memoryview]":
        launch = self.function.new_launch(self.items)
        return launch, memoryview(launch.values), memoryview(launch.values).cast("Q")


def _find(array: Array, places: Sequence[_Place]) -> tuple[int, int]:
    """The base and the offset of its address."""
    start, stop = aliasing.span(array)
    for place in () if array.is_empty or array.members else places:
        if place.start <= start and stop <= place.stop:
            return place.base, place.offset + array.address - place.start
    raise _Unrepeatable  # as for a copy that torch made


def _is_dense(tensor: Any) -> bool:
    start, stop = aliasing.span(describe_array("", tensor))
    return stop - start == tensor.nbytes


class _Replay:
    """Its bases are the addresses of the inputs, of the results and of the scratch memory."""

    def __init__(self, recording: _Recording, inputs: Sequence[Any], returned: object) -> None:
        launches = recording.launches
        if recording.scratch_bytes > _MOST_SCRATCH or not launches or any(each.stream is not None for each in launches):
            raise _Unrepeatable
        self._is_tuple = type(returned) is tuple
        results: Sequence[Any] = returned if isinstance(returned, tuple) else [returned]
        scratch = {each.data_ptr(): each.nbytes for each in recording.allocations}
        for each in results:
            if scratch.pop(each.data_ptr(), None) != each.nbytes or each.requires_grad or not _is_dense(each):
                raise _Unrepeatable
        places = [_Place(*aliasing.span(describe_array("", each)), n) for n, each in enumerate([*inputs, *results])]
        # An address within two inputs is right by either only while they lie as they did.
        self._distances = [
            (a.base, b.base, b.start - a.start)
            for a, b in combinations(places[: len(inputs)], 2)
            if a.start < b.stop and b.start < a.stop
        ]
        base, size = len(places), 0
        for start, nbytes in scratch.items():
            places.append(_Place(start, start + nbytes, base, size))
            size += nbytes + -nbytes % _SCRATCH_ALIGNMENT
        self._results = len(results)
        self._allocations = [(each.shape, each.stride(), each.dtype) for each in results]
        self._allocations += [((size,), (1,), sys.modules["torch"].uint8)] if size else []
        self._steps = []
        for call, extents, _, count in launches:
            made = {each.data_ptr() for each in recording.allocations[:count]}
            known = [place for place in places if place.base < len(inputs) or place.start in made]
            self._steps.append(_Step(call, extents, known, len(inputs)))
        self._stream = functools.partial(devices.stream_source(), launches[0].call.device)
        self._idle: list[list[tuple[driver.Launch, memoryview, memoryview]]] = []  # each thread needs its own

    def run(self, like: Any, bases: list[int]) -> object:
        """None if it has launched nothing, as these inputs do not suit."""
        for a, b, distance in self._distances:
            if bases[b] - bases[a] != distance:
                return None
        made = [like.new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in self._allocations]
        bases += [each.data_ptr() for each in made]
        try:
            launches = self._idle.pop()
        except IndexError:
            launches = [step.new_launch() for step in self._steps]
        for step, (_, values, words) in zip(self._steps, launches, strict=True):
            for word, base, offset in step.pointers:
                words[word] = bases[base] + offset
            for part, encode, base, offset in step.maps:
                if (encoded := encode(bases[base] + offset)) is None:
                    return None
                values[part] = encoded
        stream = self._stream()
        for step, (launch, _, _) in zip(self._steps, launches, strict=True):
            if launch.grid is not step or launch.stream != stream:
                launch.aim(step.extents, stream, step)
            if status := launch.try_submit():
                launch.recover(status)
        self._idle.append(launches)
        return tuple(made[: self._results]) if self._is_tuple else made[0]


def _describe(values: Iterable[Any], tensor: type, key: list[object], inputs: list[Any], bases: list[int]) -> None:
    """Adds to `key` all that a plan may depend on."""
    for value in values:
        if value is None:
            key.append(None)
        elif (kind := type(value)) in _PLAIN:
            key += kind, value
        elif isinstance(value, tensor):
            given: Any = value
            if not given.is_cuda:
                raise _Unrepeatable
            inputs.append(given)
            bases.append(address := given.data_ptr())
            key += kind, given.dtype, given.shape, given.stride(), given.get_device(), address % ALIGNMENT
            key += not address, given.requires_grad, given.is_neg()
        elif isinstance(value, tuple | list):
            key += kind, len(value)
            _describe(value, tensor, key, inputs, bases)
        elif isinstance(value, enum.Enum | sys.modules["torch"].dtype):
            key += kind, value
        else:
            raise _Unrepeatable


def _record(
    run: Callable[[], object], inputs: Sequence[Any], known: Recent[_Replay | int | None], key: Hashable
) -> object:
    token = _recording.set(recording := _Recording())
    interceptors.append(_intercept)
    try:
        returned = run()
    finally:
        interceptors.remove(_intercept)
        _recording.reset(token)
    try:
        known.remember(key, _Replay(recording, inputs, returned))
    except _Unrepeatable:
        known.remember(key, None)
    return returned


def replayed(function: Function, settings: Callable[[], Hashable] = tuple) -> Function:
    """For a function that gives new tensors, and reads nothing but its arguments' shapes and `settings()`."""
    known: Recent[_Replay | int | None] = Recent()

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        torch = sys.modules.get("torch")
        if not torch or interceptors or simulation.active() or autograd.is_being_followed():
            return function(*args, **kwargs)
        parts, inputs, bases = [settings(), torch.is_grad_enabled(), *kwargs], list[Any](), list[int]()
        try:
            _describe((*args, *kwargs.values()), torch.Tensor, parts, inputs, bases)
        except (_Unrepeatable, RuntimeError):  # a tensor with no storage; the function says what is wrong
            return function(*args, **kwargs)
        found = known.get(key := tuple(parts), 0)
        if isinstance(found, _Replay):
            if (returned := found.run(inputs[0], bases)) is not None:
                return returned
        elif found == _CALLS_BEFORE_RECORDING:
            return _record(functools.partial(function, *args, **kwargs), inputs, known, key)
        elif found is not None and inputs:
            known.remember(key, found + 1)
        return function(*args, **kwargs)

    vars(call)["__signature__"] = inspect.signature(vars(call).pop("__wrapped__"))  # so that a custom op keeps this
    return cast(Function, call)
