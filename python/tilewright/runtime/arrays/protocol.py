"""The type of an array on the host."""

from typing import Any, Protocol


class ArrayLike(Protocol):
    """Annotates an array that host code hands to a kernel: a torch tensor or, for the simulator, a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int: ...

    @property
    def itemsize(self) -> int: ...

    @property
    def mT(self) -> "ArrayLike": ...

    def reshape(self, *shape: Any, **options: Any) -> "ArrayLike": ...

    def tolist(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> "ArrayLike": ...

    def __len__(self) -> int: ...
