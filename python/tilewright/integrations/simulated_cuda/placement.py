"""Which CPU tensors count as being on the GPU. Moving one copies it, so aliasing is what it would be on a GPU."""

import math
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tilewright.integrations.simulated_cuda.references import AS_ON_GPU

_GPU = torch.device("cuda", 0)
_KINDS = {Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False, Tensor.get_device: 0}
_QUERIES = {Tensor.device.__get__: _GPU, **_KINDS}
_FROM_SHAPE = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.randint}
_MAKES_NO_TENSOR = {torch.device, torch._C._nn._parse_to}

# Autograd makes tensors out of our sight, and in a GPU program they are the GPU's. So it is the host's that are listed.
_host_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    return tensor.untyped_storage() if tensor.is_cpu and torch._C._has_storage(tensor) else None


def _is_on_gpu(tensor: Tensor) -> bool:
    storage = _storage(tensor)  # one that cannot be resized is borrowed, as from NumPy
    return storage is not None and storage.resizable() and storage not in _host_storages


def _tensors(value: object) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def any_on_gpu(values: list[Any]) -> bool:
    with torch._C.DisableTorchFunction():
        return any(map(_is_on_gpu, _tensors(values)))


def device_type(device: str | int | torch.device) -> str:
    return "cuda" if isinstance(device, int) else torch.device(device).type


def _as_move(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    """The arguments that `Tensor.to` would take beside `kwargs` for this call, if it is one of the ways to spell it."""
    if func in (Tensor.cuda, Tensor.cpu):
        kwargs["device"] = "cuda" if func is Tensor.cuda else "cpu"
        return args[:1]
    if func not in (Tensor.to, Tensor.type_as) or len(args) < 2 or isinstance(args[1], torch.dtype | type):
        return None
    tensor, where, *rest = args
    if isinstance(where, Tensor):
        where, rest = _GPU if _is_on_gpu(where) else where.device, [where.dtype, *rest]
    kwargs.update(zip(("device", "dtype", "non_blocking", "copy"), (where, *rest), strict=False))
    return (tensor,)


class _Placement(TorchFunctionMode):
    def __init__(self, on_allocation: Callable[[int], object]) -> None:
        super().__init__()
        self._on_allocation = on_allocation

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A mode is off while it handles a call. This turns it on again for code that calls the program back."""

        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with nullcontext() if self in torch.overrides._get_current_function_mode_stack() else self:
                return function(*args, **kwargs)

        return in_mode

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in _QUERIES and _is_on_gpu(args[0]):
            return func(*args) if func in _KINDS and _is_asked_by_tilewright() else _QUERIES[func]
        if func in _MAKES_NO_TENSOR:
            return func(*args, **kwargs)
        if func is Tensor.record_stream:
            return None
        if func is Tensor.pin_memory or (func in (Tensor.numpy, Tensor.__array__) and _is_on_gpu(args[0])):
            args = (args[0].clone(), *args[1:])
            return _on_host(args[0]) if func is Tensor.pin_memory else func(*args, **kwargs)
        if op := _custom_op(func, args, kwargs):  # straight to the dispatcher, or it would come back here
            return self.around(torch._C._dispatch_call_boxed)(op._handle, *args, **kwargs)
        if func in AS_ON_GPU and any_on_gpu(list(args)):
            return AS_ON_GPU[func](func, args, kwargs)
        if moved := _as_move(func, args, kwargs):
            func, args = Tensor.to, moved
        if func in _FROM_SHAPE:
            shape = kwargs.get("size") or next((each for each in args if isinstance(each, list | tuple)), args)
            self._on_allocation(math.prod(extent for extent in shape if isinstance(extent, int)))
        return _placed(func, args, kwargs)


def _is_asked_by_tilewright() -> bool:
    """Its launches need to know where the bytes really are. The question may pass through `with torch.device(...)`."""
    frame = sys._getframe(1)
    while frame.f_code.co_name == "__torch_function__" and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("tilewright.")


def _custom_op(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpOverload | None:
    """The overload that is called, if it is of an op whose kernels may be the program's own Python."""
    if not isinstance(func, OpOverload | OpOverloadPacket) or str(func).startswith(("aten.", "prims.")):
        return None
    if isinstance(func, OpOverloadPacket):
        func = getattr(func, torch._C._jit_resolve_packet(func._qualified_op_name, *args, **kwargs))
    return func if torch._C._dispatch_has_kernel(func.name()) else None


def _placed(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs, device = _tensors([*args, *kwargs.values()]), kwargs.get("device")
    if device is None and func in _device._device_constructors():
        device = _device.CURRENT_DEVICE  # of `torch.set_default_device`
    if "pin_memory" in kwargs:
        kwargs["pin_memory"] = False
    if device is None:
        is_for_gpu = any(map(_is_on_gpu, inputs))
        result = func(*args, **kwargs)
        return result if is_for_gpu else _on_host(result)
    if (kind := device_type(device)) not in ("cuda", "cpu"):
        return func(*args, **kwargs)
    result = func(*args, **kwargs | {"device": "cpu"})
    if not isinstance(result, Tensor):
        return result
    if kind == "cuda":
        return result if _is_on_gpu(result) else result.clone()
    is_shared = any(_is_on_gpu(each) and _storage(each) is _storage(result) for each in inputs)
    return _on_host(result.clone() if is_shared else result)


def _on_host(result: Any) -> Any:
    _host_storages.update(storage for storage in map(_storage, _tensors(result)) if storage is not None)
    return result


@contextmanager
def tracked(on_allocation: Callable[[int], object]) -> Iterator[None]:
    mode = _Placement(on_allocation)
    run_backward, init_hooks = torch.autograd._engine_run_backward, saved_tensors_hooks.__init__

    def init_hooks_in_mode(self: object, pack_hook: Callable[..., Any], unpack_hook: Callable[..., Any]) -> None:
        init_hooks(self, mode.around(pack_hook), mode.around(unpack_hook))

    with (
        mode,
        mock.patch.object(torch.autograd, "_engine_run_backward", mode.around(run_backward)),
        mock.patch.object(saved_tensors_hooks, "__init__", init_hooks_in_mode),
    ):
        yield
