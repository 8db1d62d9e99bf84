"""A traced function's launches as the attributes of one XLA call, and how that call makes them.

The attributes hold the kernels whole, so an exported function runs in any process that imports this module.
"""

import contextlib
import contextvars
import functools
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tilewright.integrations.jax import ffi
from tilewright.runtime import simulation
from tilewright.runtime.arrays.arguments import CPU, Argument, Array, Scalar
from tilewright.runtime.launch.calls import Call
from tilewright.runtime.launch.grids import NO_GRID
from tilewright.runtime.launch.launchable import Recent
from tilewright.runtime.program import Program
from tilewright.runtime.storage import records, saved

if TYPE_CHECKING:
    from tilewright.runtime import driver

TARGET = "tilewright"
_FORMAT = 1


@dataclass(frozen=True)
class Tensor:
    buffer: int  # among the call's inputs, and then its outputs
    offset: int  # in bytes
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Launch:
    kernel: int
    grid: tuple[int, ...] | None
    tensors: tuple[Tensor, ...]  # for the kernel's parameters, in order
    scalars: tuple[object, ...]


@dataclass(frozen=True)
class _Stored:
    format: int
    kernels: tuple[bytes, ...]  # as `Built.save` writes them
    launches: tuple[Launch, ...]
    is_simulated: bool


@dataclass
class _Loaded:
    stored: _Stored
    programs: Sequence[Program]
    context: contextvars.Context | None = None  # of the trace, since XLA's threads know of no simulation
    packed: "Recent[list[driver.Launch]]" = field(default_factory=Recent)

    def call(self, launch: Launch, addresses: Sequence[int], device: int) -> Call:
        program, scalars = self.programs[launch.kernel], map(Scalar, launch.scalars)  # type: ignore[arg-type]
        arrays = (Array(t.shape, t.strides, t.dtype, addresses[t.buffer] + t.offset, device) for t in launch.tensors)
        given: dict[str, Argument] = {
            p.name: next(arrays) if p.rank else next(scalars) for p in program.compiled.parameters
        }
        return Call(program, given, device)

    def simulate(self, addresses: Sequence[int]) -> None:
        with contextlib.nullcontext() if simulation.active() else simulation.simulate():
            for launch in self.stored.launches:
                call = self.call(launch, addresses, CPU)
                call.launch(call.program.grids_on(CPU).extents(launch.grid or NO_GRID), None, launch.grid is None)

    def submit(self, addresses: tuple[int, ...], stream: int) -> None:
        from tilewright.runtime import driver

        # Taken out while they are in use, since each thread needs its own.
        if (launches := self.packed.pop(addresses, None)) is None:
            device, launches = driver.device_of(max(addresses)), []
            for launch in self.stored.launches:
                launches.append(packed := (call := self.call(launch, addresses, device)).packed())
                packed.aim(call.program.grids_on(device).extents(launch.grid or NO_GRID), stream)
        for packed in launches:
            packed.aim(packed.extents, stream)
            packed.submit()
        self.packed.remember(addresses, launches)


_loaded: Recent[_Loaded] = Recent()  # one that is dropped is read again from its attributes


def attributes_of(programs: Sequence[Program], launches: Sequence[Launch]) -> dict[str, str]:
    simulated = simulation.active()
    kernels = tuple(saved.as_bytes(program, saved.positional(program)) for program in programs)
    text = json.dumps(records.plain(stored := _Stored(_FORMAT, kernels, tuple(launches), simulated is not None)))
    key = hashlib.sha256(f"{text} {id(simulated) if simulated else ''}".encode()).hexdigest()
    _loaded.remember(key.encode(), _Loaded(stored, programs, contextvars.copy_context()))
    return {"key": key, "launches": text}


def _load(text: bytes) -> _Loaded:
    if (data := json.loads(text))["format"] != _FORMAT:
        raise ValueError(f"this function was exported in format {data['format']}; upgrade Tilewright to run it")
    stored = records.typed(_Stored, data)
    return _Loaded(stored, [_program(each) for each in stored.kernels])


@functools.cache  # the driver keeps each that is loaded, as XLA's command buffers need
def _program(kernel: bytes) -> Program:
    return saved.read(io.BytesIO(kernel), "an exported kernel")[0]


def _execute(execution: ffi.Execution) -> None:
    if (loaded := _loaded.get(key := execution.attribute(0))) is None:
        loaded = _loaded.remember(key, _load(execution.attribute(1)))
    if loaded.stored.is_simulated:
        (loaded.context or contextvars.Context()).copy().run(loaded.simulate, execution.addresses)
    else:
        loaded.submit(execution.addresses, execution.stream)


ffi.register(TARGET, _execute)
