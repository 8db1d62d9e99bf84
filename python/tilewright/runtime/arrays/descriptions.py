"""Arguments as plain, hashable descriptions, whichever library made them."""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from tilewright.runtime.arrays.dtypes import SUPPORTED, dtype_name
from tilewright_dialect.dtypes import BOOL, DTYPES, FLOAT32, INT64, DType

MAX_RANK = 5
MAX_EXTENT = 1 << 48  # of an extent or a stride, which the compiler's range analysis relies on
ALIGNMENT = 16
CPU, NOWHERE = -1, -2  # devices that are not GPUs; a spec is nowhere


class Array(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype_name: str
    address: int
    device: int  # a GPU's ordinal, CPU or NOWHERE
    writable: bool = True

    @property
    def dtype(self) -> DType:
        return DTYPES[self.dtype_name]

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def unit_axis(self) -> int | None:
        """The axis whose elements are neighbours in memory.

        Any stride will do for an axis that is never stepped along, so where no other serves, such an axis is taken
        to be what it would be in a larger array of the same kind.
        """
        if self.strides[-1] == 1 and self.shape[-1] > 1:
            return len(self.shape) - 1
        axes = range(len(self.shape))[::-1]
        ones = [axis for axis in axes if self.strides[axis] == 1]
        for axis in ones:
            if self.shape[axis] > 1:
                return axis
        return ones[0] if ones else axes[0] if not self.is_stepped(axes[0]) else None

    def is_stepped(self, axis: int) -> bool:
        """Whether the stride of `axis` matters."""
        return self.shape[axis] > 1 and not self.is_empty

    def launch_strides(self, unit_axis: int | None) -> tuple[int, ...]:
        """The strides, with those that do not matter replaced by ones that keep every promise."""
        if min(self.shape) > 1:
            return self.strides
        return tuple(
            stride if self.is_stepped(axis) else int(axis == unit_axis) for axis, stride in enumerate(self.strides)
        )

    def is_aligned(self, unit_axis: int | None) -> bool:
        outer = [stride for axis, stride in enumerate(self.launch_strides(unit_axis)) if axis != unit_axis]
        return math.gcd(self.address, math.gcd(*outer) * self.dtype.itemsize) % ALIGNMENT == 0 or self.is_empty

    def as_numpy(self) -> Any:
        """A NumPy array of unsigned integers at the same addresses. Only one on the CPU may be read."""
        import numpy as np

        size = self.dtype.itemsize
        if self.is_empty:
            return np.empty(self.shape, f"u{size}")
        interface = {
            "data": (self.address, not self.writable),
            "shape": self.shape,
            "strides": tuple(stride * size for stride in self.strides),
            "typestr": f"<u{size}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def __str__(self) -> str:
        return f"a {self.dtype_name} array of shape {self.shape} and strides {self.strides}"


class Scalar(NamedTuple):
    number: bool | int | float

    @property
    def dtype(self) -> DType:
        return BOOL if isinstance(self.number, bool) else INT64 if isinstance(self.number, int) else FLOAT32

    def __str__(self) -> str:
        is_long = isinstance(self.number, int) and self.number.bit_length() > 128  # Python may refuse to print it
        return "a number of over 128 bits" if is_long else f"the number {self.number!r}"


Argument = Array | Scalar | None


def spec(shape: Sequence[int] | int, dtype: Any, strides: Sequence[int] | None = None) -> Array:
    """Stands for a tensor in `compile()`. `strides` are in elements, and row-major by default."""
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        steps = row_major(extents) if strides is None else tuple(map(operator.index, strides))
    except TypeError:
        raise TypeError(f"tw.spec is given shape={shape!r} and strides={strides!r}; pass tuples of integers") from None
    if len(steps) != len(extents) or any(extent < 0 for extent in extents):
        raise ValueError(
            f"tw.spec is given shape={extents} and strides={steps}; pass extents from 0, each with a stride"
        )
    return _checked("tw.spec", Array(extents, steps, dtype_name(dtype) or repr(dtype), 0, NOWHERE))


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def is_too_long(array: Array) -> bool:
    """Only an array that is empty, or repeats its elements, can be."""
    return max(array.shape) > MAX_EXTENT or max(map(abs, array.launch_strides(None))) > MAX_EXTENT


def _checked(name: str, array: Array) -> Array:
    if array.dtype_name not in DTYPES:
        raise TypeError(f"{name} has dtype {array.dtype_name}, which kernels lack; convert it to one of {SUPPORTED}")
    if not 1 <= len(array.shape) <= MAX_RANK:
        raise ValueError(f"{name} has rank {len(array.shape)}, and ranks run from 1 to {MAX_RANK}; reshape it")
    if is_too_long(array):
        raise ValueError(f"{name} is {array}, and extents and strides run up to 2**48; pass a slice of it")
    if array.address % array.dtype.itemsize and not array.is_empty:
        raise _misplaced(name)
    return array


def _misplaced(name: str) -> ValueError:
    return ValueError(f"the elements of {name} do not lie at multiples of their size; pass a copy of it")


_TORCH_DTYPES: dict[object, str] = {}


_IF_TRACED = "if torch is tracing the launch, put @custom_op above the kernel"
_TO_UNWRAP = {
    "DTensor": "pass its .to_local()",
    "AsyncCollectiveTensor": "pass its .wait()",
    "NestedTensor": "pass its .values() and .offsets()",
    "FakeTensor": _IF_TRACED,
    "FunctionalTensor": _IF_TRACED,
}


def is_plain_tensor(value: object) -> bool:
    """A subclass with its own `__torch_dispatch__` decides what its elements are, whatever its memory holds."""
    tensor = sys.modules["torch"].Tensor
    return isinstance(value, tensor) and type(value).__torch_dispatch__ is tensor.__torch_dispatch__


def _refuse_wrapper(name: str, tensor: Any) -> NoReturn:
    kind = type(tensor).__name__
    remedy = _TO_UNWRAP.get(kind, "pass the plain tensor that it wraps")
    raise TypeError(f"{name} has no plain storage (it is a {kind}, a tensor subclass); {remedy}")


def _refuse_proxy(name: str, proxy: Any) -> NoReturn:
    raise TypeError(
        f"{name} is a Proxy, and torch.fx cannot trace a launch; make the function that launches a leaf, "
        "with torch.fx.wrap"
    )


def _no_storage(name: str, tensor: Any) -> TypeError | None:
    """Says why a tensor has no address, if it is of a kind that never has one."""
    torch = sys.modules["torch"]
    if tensor.is_nested:
        return TypeError(f"{name} is a nested tensor, which has no plain storage; pass its parts, or a padded tensor")
    if tensor.layout is not torch.strided:
        return TypeError(f"{name} has layout {tensor.layout}, and so no plain storage; pass its .to_dense()")
    if torch.func.debug_unwrap(tensor, recurse=False) is not tensor:
        return TypeError(
            f"{name} is traced by a torch.func transform such as grad or vmap, and has no plain storage; "
            "launch the kernel in a torch.autograd.Function that has setup_context, and a vmap rule for vmap"
        )
    return None


def _describe_torch(name: str, tensor: Any) -> Array:
    dtype = _TORCH_DTYPES.get(tensor.dtype) or _TORCH_DTYPES.setdefault(tensor.dtype, dtype_name(tensor.dtype) or "")
    device = tensor.get_device() if tensor.is_cuda else CPU if tensor.is_cpu else NOWHERE
    try:
        array = Array(tuple(tensor.shape), tensor.stride(), dtype, tensor.data_ptr(), device)
    except RuntimeError as failure:
        raise _no_storage(name, tensor) or TypeError(f"{name} has no plain storage; {_IF_TRACED}") from failure
    if not array.address and (refusal := _no_storage(name, tensor)):
        raise refusal
    if tensor.is_neg():
        raise ValueError(f"{name} is a negated view, whose memory has the other sign; pass its .resolve_neg()")
    return _checked(name, array)


def _describe_numpy(name: str, array: Any) -> Array:
    address, size = array.__array_interface__["data"][0], max(array.itemsize, 1)
    strides = tuple(stride // size for stride in array.strides)
    described = _checked(name, Array(array.shape, strides, str(array.dtype), address, CPU, array.flags.writeable))
    if array.size and any(stride % size for stride, n in zip(array.strides, array.shape, strict=True) if n > 1):
        raise _misplaced(name)
    return described


def _describe_foreign(name: str, value: Any) -> Array:
    from tilewright.runtime.arrays import interchange

    return _checked(name, interchange.describe(name, value))


def _describe_number(name: str, number: Any) -> Scalar:
    return Scalar(number)


_Describer = Callable[[str, Any], Argument]
_DESCRIBERS: dict[type, _Describer] = {
    type(None): lambda name, nothing: None,
    Array: lambda name, array: array,
    **dict.fromkeys((bool, int, float), _describe_number),
}


def _describer(value: object) -> _Describer | None:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        return _describe_torch if is_plain_tensor(value) else _refuse_wrapper
    if isinstance(value, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        return _refuse_proxy
    if numpy and isinstance(value, numpy.ndarray):
        return _describe_numpy
    if numpy and isinstance(value, numpy.generic) and isinstance(value.item(), numbers.Real):
        return lambda name, scalar: _describe_number(name, scalar.item())
    if isinstance(value, numbers.Real):
        plain: Callable[[Any], float] = int if isinstance(value, numbers.Integral) else float
        return lambda name, number: _describe_number(name, plain(number))
    has_protocol = hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__")
    return _describe_foreign if has_protocol or hasattr(value, "__cuda_array_interface__") else None


def is_foreign(value: object) -> bool:
    """Whether `describe` has read the like of it through DLPack or `__cuda_array_interface__`."""
    return _DESCRIBERS.get(type(value)) is _describe_foreign


def describe(name: str, value: object) -> Argument:
    """`name` is how an error refers to the value."""
    if (describer := _DESCRIBERS.get(type(value))) is None:
        if (describer := _describer(value)) is None:
            raise TypeError(
                f"{name} is a {type(value).__name__}, which a kernel cannot be given at run time; pass a torch "
                "tensor, a NumPy or DLPack array, a number or None, or annotate the parameter with tw.Const"
            )
        _DESCRIBERS[type(value)] = describer
    return describer(name, value)


def describe_array(name: str, value: object) -> Array:
    """As `describe`, for a value that has to be an array."""
    is_known = type(value) in _DESCRIBERS or _describer(value)
    if not is_known or not isinstance(described := describe(name, value), Array):
        raise TypeError(f"{name} is a {type(value).__name__}; pass a torch tensor or a NumPy array")
    return described
