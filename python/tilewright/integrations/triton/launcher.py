"""Turns a launch of a compiled Triton kernel into one of its PTX."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from tilewright.integrations.triton.pointers import Pointers
from tilewright.runtime.simulation import active
from tilewright.sim import SimulationError
from tilewright.sim.machine.tensor_map import TF32, encode_map

Signature = str | tuple["Signature", ...]
Hook = Callable[[object], object] | None

_FLOATS = {"fp16": "float16", "fp32": "float32", "f32": "float32", "fp64": "float64"}


class Launcher:
    """Has the calling convention of Triton's `CudaLauncher`."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature: dict[str | int, Signature] = source.signature
        self._metadata = metadata
        self._ptx = _cached_ptx(metadata.hash, source.name)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: None,
        packed_metadata: object,
        launch_metadata: object,
        on_enter: Hook,
        on_exit: Hook,
        *args: Any,
    ) -> None:
        if not (simulation := active()):
            raise RuntimeError(f"{self._metadata.name} was loaded in a simulation; launch it inside `tw.simulate()`")
        if len(args) != len(self._signature):
            raise TypeError(f"{self._metadata.name} takes {len(self._signature)} arguments but got {len(args)}")
        metadata = self._metadata
        grid = [operator.index(extent) for extent in (x * metadata.num_ctas, y, z)]
        parameters = _Parameters(getattr(metadata, "tensordesc_meta", None))
        for (name, kind), value in zip(self._signature.items(), args, strict=True):
            parameters.add(str(name), kind, value)
        parameters.add_scratch(metadata, math.prod(grid))
        if on_enter:
            on_enter(launch_metadata)
        if min(grid) > 0:
            simulation.run(
                metadata.name,
                self._ptx,
                grid=grid,
                block=32 * metadata.num_warps,
                cluster=metadata.num_ctas,
                shared=metadata.shared,
                args=parameters.values,
                reachable=parameters.pointers.reachable(),
            )
        if on_exit:
            on_exit(launch_metadata)


@functools.lru_cache(maxsize=256)
def _cached_ptx(key: str, name: str) -> str:
    """Triton hands a driver only the cubin, but has just put every stage in its cache."""
    path = get_cache_manager(key).get_file(f"{name[:150]}.ptx")
    if path is None:
        raise SimulationError(f"Triton's cache has no PTX for {name}; unset TRITON_STORE_BINARY_ONLY, and clear it")
    return Path(path).read_text(encoding="utf-8", errors="replace")


class _Parameters:
    """The value of each `.param`, in order."""

    def __init__(self, maps: Sequence[dict[str, Any]] | None) -> None:
        """`maps` describes each tensor descriptor's tensor map, if the target has them."""
        self.values: list[bytes] = []
        self.pointers = Pointers()
        self._maps: Iterator[dict[str, Any]] = iter(maps or ())

    def add(self, name: str, kind: Signature, value: Any) -> None:
        if isinstance(kind, tuple):
            for position, (inner, item) in enumerate(zip(kind, value, strict=True)):
                self.add(f"{name}[{position}]", inner, item)
        elif kind.startswith("*"):
            self._add_integers(64, self.pointers.address_of(f"argument {name}", value))
        elif kind.startswith("tensordesc"):
            self._add_descriptor(name, value)
        elif kind in _FLOATS:
            with np.errstate(over="ignore"):
                self.values.append(np.array(float(value), _FLOATS[kind]).tobytes())
        elif kind == "bf16":  # Triton truncates
            self.values.append(np.float32(value).tobytes()[2:])
        elif kind[0] in "iu" and kind[1:].isdecimal():
            self._add_integers(int(kind[1:]), value)
            self.pointers.may_be_address(f"argument {name}", int(value))
        elif kind != "constexpr":
            raise SimulationError(f"argument {name} has type {kind}, which is not simulated; pass a TensorDescriptor")

    def add_scratch(self, metadata: Any, blocks: int) -> None:
        """The program's allocator would ask for GPU memory, so it is called only if it is the one that refuses."""
        size, alignment = metadata.global_scratch_size * blocks, metadata.global_scratch_align
        if size and isinstance(allocator := _allocation._allocator.get(), _allocation.NullAllocator):
            allocator(size, alignment, 0)
        self._add_integers(64, self.pointers.allocate("Triton's scratch memory", size, alignment))
        size, alignment = metadata.profile_scratch_size * blocks, metadata.profile_scratch_align
        self._add_integers(64, self.pointers.allocate("Triton's profiling memory", size, alignment))

    def _add_integers(self, bits: int, *values: int) -> None:
        size = -(-bits // 8)
        self.values += [(int(value) % (1 << 8 * size)).to_bytes(size, "little") for value in values]

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        address = self.pointers.address_of(f"argument {name}", descriptor.base)
        shape, strides, fills_nan = list(descriptor.shape), descriptor.strides, descriptor.padding == "nan"
        rounds = getattr(descriptor, "round_f32_to_tf32", None)  # since Triton 3.7
        if (layout := next(self._maps, None)) is None:
            self._add_integers(64, address, *shape, *strides)
            self._add_integers(1, fills_nan, *(() if rounds is None else (rounds,)))
        else:
            is_im2col = layout.get("is_im2col")
            raw = encode_map(
                address,
                TF32 if rounds else layout["elem_type"],
                shape=[*shape[:-1], shape[-1] * (2 if layout["fp4_padded"] else 1)],
                byte_strides=[stride * layout["elem_size"] for stride in strides[:-1]],
                box=layout["block_size"],
                swizzle_mode=layout["swizzle"],
                fill_nan=fills_nan,
                element_strides=descriptor.element_strides if is_im2col else None,
                corners=(descriptor.pixel_box_lower_corner, descriptor.pixel_box_upper_corner) if is_im2col else None,
            )
            self.values.append(raw)
        self._add_integers(32, *shape)
        self._add_integers(64, *strides)
