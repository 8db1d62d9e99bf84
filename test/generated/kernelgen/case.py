"""One generated kernel with its arguments, and what the model makes of them."""

import math
from dataclasses import dataclass, field

import numpy as np

from kernelgen.model import Block
from kernelgen.model_memory import Tensor
from kernelgen.model_values import dtype_named

GUARD = 64  # elements before and after each array
POISON = 96  # exact in every type, and unlike any input


@dataclass(eq=False)
class ArraySpec:
    """An array inside a larger allocation, which is poison wherever the array is not."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int
    contents: str | list[int]  # "small", "wide", "poison", or the values

    @property
    def _reaches(self):
        return [max(extent - 1, 0) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]

    @property
    def start(self):
        return GUARD + self.misalignment - sum(min(reach, 0) for reach in self._reaches)

    def positions(self):
        return self.start + np.tensordot(self.strides, np.indices(self.shape), 1)

    def view(self, storage):
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage.view(np.uint8), self.start * storage.itemsize, strides)

    def storage(self, rng):
        dtype, size = dtype_named(self.dtype), self.start + sum(max(reach, 0) for reach in self._reaches) + GUARD
        raw = np.empty(size * dtype.itemsize + 16, np.uint8)
        storage = raw[-raw.ctypes.data % 16 :][: size * dtype.itemsize].view(dtype)
        storage[:] = POISON
        if self.contents != "poison":
            storage[self.positions()] = self._values(rng, dtype).reshape(self.shape)
        return storage

    def _values(self, rng, dtype):
        count = math.prod(self.shape)
        if self.contents == "wide":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)
        if self.contents == "small":
            return rng.integers(0 if dtype.kind in "bu" else -7, 2 if dtype.kind == "b" else 8, count).astype(dtype)
        return np.array(self.contents, np.uint64 if max(self.contents, default=0) >> 63 > 0 else None).astype(dtype)


@dataclass
class Case:
    """An `ArraySpec` that stands twice among the arguments is one array passed twice."""

    seed: int
    target: str
    source: str
    arguments: dict[str, ArraySpec | int]
    blocks: int | None  # None for a persistent kernel
    cluster: int
    features: set[str] = field(default_factory=set)

    assembles = True  # whether ptxas must accept it too, even for the simulator

    @property
    def file(self):
        return f"seed_{self.seed}.py"

    def storages(self):
        rng = np.random.default_rng(self.seed)
        specs = dict.fromkeys(spec for spec in self.arguments.values() if isinstance(spec, ArraySpec))
        return {spec: spec.storage(rng) for spec in specs}

    def expected(self):
        storages, blocks = self.storages(), self.blocks or self.cluster
        tensors = {spec: Tensor(storage, spec.positions()) for spec, storage in storages.items()}
        for number in range(blocks):
            Block(number, blocks, self.cluster).run(self.source, [tensors.get(a, a) for a in self.arguments.values()])
        return storages

    def __str__(self):
        lines = [f"# seed {self.seed} for {self.target}, on {self.blocks or 'any number of'} blocks"]
        for name, a in self.arguments.items():
            if isinstance(a, ArraySpec):
                offset = f", {a.misalignment} past a 16-byte boundary" if a.misalignment else ""
                a = f"{a.dtype}{list(a.shape)}, strides {a.strides}{offset}, {a.contents}"
            lines.append(f"# {name} = {a}"[:160])
        return "\n".join([*lines, self.source])
