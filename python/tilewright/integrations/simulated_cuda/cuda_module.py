"""`torch.cuda` for one simulated GPU, on which every launch has finished when it returns."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self
from unittest import mock

import torch

from tilewright.integrations import simulated_gpu
from tilewright.integrations.simulated_cuda.placement import device_type

_CpuGenerator, _init_autocast = torch.Generator, torch.autocast.__init__


def _constant(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Event:
    """Times the simulation, which says nothing of a GPU's speed."""

    wait = synchronize = _constant(None)
    query = _constant(True)

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: Self) -> float:
        return 1000 * (end._time - self._time)


class _Stream(nullcontext[None]):
    cuda_stream = device_index = 0
    device = torch.device("cuda", 0)
    synchronize = wait_stream = wait_event = _constant(None)
    query = _constant(True)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def record_event(self, event: _Event | None = None) -> _Event:
        (event := event or _Event()).record()
        return event


class _Scope(nullcontext[None]):
    """Makes a device or a stream current, which changes nothing."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


class _Graph:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise simulated_gpu.NeedsGpuError("CUDA graphs are not simulated; launch the kernels directly")


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CpuGenerator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: object = "cpu") -> Self:
        return _CpuGenerator()


def _autocast_on_cpu(self: torch.autocast, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
    if device_type == "cuda":
        device_type, dtype = "cpu", dtype or torch.float16
    _init_autocast(self, device_type, dtype, *args, **kwargs)


def _asked_of_cpu(query: Callable[[str], Any]) -> Callable[..., Any]:
    return lambda device="cuda": query("cpu" if device_type(device) == "cuda" else device)


_NO_EFFECT = (
    "init",
    "set_device",
    "set_stream",
    "synchronize",
    "empty_cache",
    "ipc_collect",
    "reset_peak_memory_stats",
)
_MEMORY_USED = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")


@contextmanager
def replaced() -> Iterator[None]:
    """Each name gets an object of its own, since Dynamo keeps a rule for each."""
    total, stream = simulated_gpu.current().total_memory, _Stream()
    cuda: dict[str, Any] = {
        **{name: _constant(None) for name in _NO_EFFECT},
        **{name: _constant(0) for name in _MEMORY_USED},
        **{name: _constant(True) for name in ("is_available", "is_bf16_supported", "is_tf32_supported")},
        **{name: _constant(stream) for name in ("current_stream", "default_stream")},
        **{name: type(name, (_Scope,), {}) for name in ("device", "device_of", "stream")},
        **{name: type(name, (_Graph,), {}) for name in ("CUDAGraph", "graph")},
        **{name: lambda seed: torch.default_generator.manual_seed(seed) for name in ("manual_seed", "manual_seed_all")},
        "Stream": _Stream,
        "ExternalStream": type("ExternalStream", (_Stream,), {}),
        "Event": _Event,
        "device_count": _constant(1),
        "current_device": _constant(0),
        "is_current_stream_capturing": _constant(False),
        "mem_get_info": _constant((total, total)),
        "get_device_properties": lambda device=None: simulated_gpu.current(),
        "get_device_capability": lambda device=None: simulated_gpu.current().capability,
        "get_device_name": lambda device=None: simulated_gpu.current().name,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
    }
    autocast: dict[str, Any] = {
        name: _asked_of_cpu(getattr(torch, name)) for name in ("is_autocast_enabled", "get_autocast_dtype")
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.multiple(torch.cuda.nvtx, range_push=_constant(0), range_pop=_constant(0), mark=_constant(None)),
        mock.patch.multiple(torch, Generator=_Generator, **autocast),
        mock.patch.object(torch.autocast, "__init__", _autocast_on_cpu),
        mock.patch.object(torch.version, "cuda", torch.version.cuda or "13.0"),
    ):
        yield
