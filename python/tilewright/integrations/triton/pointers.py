"""The memory that a Triton launch may reach: the whole storage behind each pointer, wherever the pointer is kept."""

import gc
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor, UntypedStorage

_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 22, 1 << 48  # of any heap on Linux


class Pointers:
    def __init__(self) -> None:
        self._memories: dict[int, tuple[str, NDArray[np.uint8]]] = {}  # by address
        self._candidates: list[tuple[str, NDArray[np.int64]]] = []  # integers that may be addresses, and their holder

    def address_of(self, name: str, value: Any) -> int:
        """`value` is whatever Triton takes for a pointer: None, an integer, or anything with a `data_ptr`."""
        address = value or 0 if isinstance(value, int | None) else value.data_ptr()
        tensor = value if hasattr(value, "untyped_storage") else getattr(value, "base", None)  # triton.reinterpret's
        if tensor is None:
            self.may_be_address(name, address)
        elif (storage := tensor.untyped_storage()).device.type != "cpu":
            raise ValueError(
                f"{name} is on {storage.device}, and tw.simulate() runs on the CPU; pass a copy made with .cpu()"
            )
        else:
            self._add(name if address == storage.data_ptr() else f"the storage of {name}", tensor)
        return int(address)

    def may_be_address(self, name: str, value: int) -> None:
        if _LOWEST_ADDRESS <= value < _HIGHEST_ADDRESS:
            self._candidates.append((name, np.array([value])))

    def allocate(self, name: str, size: int, alignment: int) -> int:
        if not size:
            return 0
        padded = np.zeros(size + alignment, np.uint8)
        memory = padded[-padded.ctypes.data % alignment :][:size]
        self._memories[memory.ctypes.data] = name, memory
        return memory.ctypes.data

    def reachable(self) -> dict[str, NDArray[np.uint8]]:
        """Adds each live tensor that an integer of the launch points into, and those that it points into in turn."""
        tensors = list(_live_tensors()) if self._candidates else []
        storages = [tensor.untyped_storage() for tensor in tensors]
        starts = np.array([storage.data_ptr() for storage in storages], np.int64)
        ends = starts + np.array([storage.nbytes() for storage in storages], np.int64)
        while self._candidates:
            holder, words = self._candidates.pop()
            for at in np.flatnonzero(np.searchsorted(words, starts) < np.searchsorted(words, ends)):
                self._add(f"the tensor at {starts[at]:#x} that {holder} points to", tensors[at])
        return dict(self._memories.values())

    def _add(self, name: str, tensor: "Tensor") -> None:
        storage = tensor.untyped_storage()
        _, known = self._memories.get(storage.data_ptr(), (name, ()))
        if storage.nbytes() <= len(known):  # two storages over one NumPy array may start together
            return
        self._memories[storage.data_ptr()] = name, (memory := _bytes_of(storage))
        if tensor.dtype.itemsize == 8 and not (tensor.dtype.is_floating_point or tensor.dtype.is_complex):
            words = memory[: len(memory) // 8 * 8].view(np.int64)
            if len(words := words[(words >= _LOWEST_ADDRESS) & (words < _HIGHEST_ADDRESS)]):
                self._candidates.append((name, np.sort(words)))


def _bytes_of(storage: "UntypedStorage") -> NDArray[np.uint8]:
    """`Tensor.numpy` would fix the storage's size for good."""
    interface = {"data": (storage.data_ptr(), False), "shape": (storage.nbytes(),), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps_alive=storage))


def _live_tensors() -> Iterator["Tensor"]:
    if not (torch := sys.modules.get("torch")):
        return
    for thing in gc.get_objects():
        is_tensor = type(thing) is torch.Tensor or type(thing) is torch.nn.Parameter
        if is_tensor and torch._C._has_storage(thing) and thing.untyped_storage().device.type == "cpu":
            yield thing
