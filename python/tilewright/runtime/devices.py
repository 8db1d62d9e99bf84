"""Where a launch runs, and which target that calls for."""

import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilewright.runtime import simulation
from tilewright.runtime.arrays.arguments import CPU, NOWHERE, Array
from tilewright.runtime.launch.torch_internals import stream_reader
from tilewright_dialect.targets import TARGETS, Capability, Target, sm_name, target_for


class Destination(NamedTuple):
    device: int  # a GPU's ordinal, or CPU in a simulation
    target: Target
    sm_count: int


def destination(arrays: Mapping[str, Array]) -> Destination:
    """Where a launch on these arrays runs. The keys are how errors refer to them."""
    simulated = simulation.active()
    if isinstance(simulated, simulation.DryRun):  # no array is touched, so each may be anywhere
        arrays = {}
    first = None
    for name, array in arrays.items():
        if array.device == NOWHERE:
            raise TypeError(f"{name} has no memory on a CPU or a GPU, so it serves only compile(); pass a real array")
        if not array.address and not array.is_empty:
            raise ValueError(f"{name} has no memory, as after its storage was freed; pass a tensor that holds its data")
        if simulated and array.device != CPU:
            raise ValueError(f"{name} is on a GPU, and tw.simulate() runs on the CPU; pass a copy made with .cpu()")
        if not simulated and array.device == CPU:
            raise ValueError(
                f"{name} is on the CPU, and kernels run on a GPU; "
                "move it there with .cuda(), or launch inside `with tw.simulate():`"
            )
        if array.device != arrays[first := first or name].device:
            raise ValueError(f"{name} is on GPU {array.device} and {first} on GPU {arrays[first].device}; use one GPU")
    if simulated:
        return Destination(CPU, simulated.target, simulated.sm_count or simulation.resident_clusters(arrays.values()))
    return _gpu(arrays[first].device if first else current_device())


def present() -> Destination | None:
    """The simulated GPU, or else the current one if there is any."""
    from tilewright.runtime import driver

    return destination({}) if simulation.active() or driver.device_count() else None


def default_target(arrays: Mapping[str, Array]) -> Target:
    """The target for `compile()`, which needs neither a GPU nor real arrays."""
    if simulated := simulation.active():
        return simulated.target
    from tilewright.runtime import driver

    if not driver.device_count():
        return simulation.DEFAULT_TARGET
    return _gpu(next((array.device for array in arrays.values() if array.device >= 0), current_device())).target


@functools.cache
def _gpu(ordinal: int) -> Destination:
    from tilewright.runtime import driver

    device = driver.device(ordinal)
    card = f"GPU {ordinal} is an {sm_name(device.capability)}"
    if not (target := best_target(device.capability, device.shared_bytes)):
        raise RuntimeError(f"{card}; kernels need sm_80 or later")
    if not target.is_meant_for(device.capability):
        warnings.warn(
            f"{card}, which this version of Tilewright does not know. Kernels are compiled for {target.name}, and may "
            "be slower than the GPU allows; a later version may have a target for it",
            RuntimeWarning,
            stacklevel=1,
        )
    return Destination(ordinal, target, device.sm_count)


def best_target(card: Capability, shared_bytes: int) -> Target | None:
    """A GPU that no target is meant for gets the latest that it can run, and whose kernels fit its shared memory."""
    usable = [target for target in TARGETS.values() if target.runs_on(card)]
    return target_for(card) or max(
        usable, key=lambda target: (target.shared_bytes <= shared_bytes, target.capability), default=None
    )


def current_device() -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


def stream_source() -> Callable[[int], int]:
    """A quick function from a device to the caller's current stream on it."""
    torch = sys.modules.get("torch")
    return stream_reader() if torch and torch.cuda.is_initialized() else lambda device: 0


def chosen_stream(device: int, option: int | None) -> int:
    return stream_source()(device) if option is None else option
