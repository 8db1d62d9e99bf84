"""Describes what a caller passes: torch tensors, NumPy arrays, numbers, and other libraries' arrays."""

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from tilewright.runtime.arrays import interchange
from tilewright.runtime.arrays.arguments import (
    CPU,
    MAX_EXTENT,
    MAX_RANK,
    NOWHERE,
    Argument,
    Array,
    Scalar,
    is_too_long,
    row_major,
)
from tilewright.runtime.arrays.dtypes import SUPPORTED, dtype_name, packed_type
from tilewright.runtime.simulation import dry_run
from tilewright_dialect.dtypes import DTYPES

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


def spec(shape: Sequence[int] | int, dtype: object, strides: Sequence[int] | None = None) -> Array:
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
    array = _checked("tw.spec", Array(extents or (1,), steps or (1,), dtype_name(dtype) or repr(dtype), 0, NOWHERE))
    return array._replace(shape=extents, strides=steps)


def check_dtype(name: str, dtype: str) -> None:
    if packed := packed_type(dtype):
        raise TypeError(
            f"{name} has dtype {dtype}, which kernels take as bytes; "
            f"pass its .view(torch.uint8), and read what you load with tw.unpack(tile, tw.{packed})"
        )
    if dtype not in DTYPES:
        raise TypeError(f"{name} has dtype {dtype}, which kernels lack; convert it to one of {SUPPORTED}")


def _checked(name: str, array: Array) -> Array:
    if array.dtype_name not in DTYPES:
        check_dtype(name, array.dtype_name)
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


def _refuse_wrapper(name: str, tensor: "Tensor") -> NoReturn:
    kind = type(tensor).__name__
    remedy = _TO_UNWRAP.get(kind, "pass the plain tensor that it wraps")
    raise TypeError(f"{name} has no plain storage (it is a {kind}, a tensor subclass); {remedy}")


def _refuse_proxy(name: str, proxy: object) -> NoReturn:
    raise TypeError(
        f"{name} is a Proxy, and torch.fx cannot trace a launch; make the function that launches a leaf, "
        "with torch.fx.wrap"
    )


def _no_storage(name: str, tensor: "Tensor") -> TypeError | None:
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


def _describe_torch(name: str, tensor: "Tensor") -> Array:
    dtype = _TORCH_DTYPES.get(tensor.dtype) or _TORCH_DTYPES.setdefault(tensor.dtype, dtype_name(tensor.dtype) or "")
    device = tensor.get_device() if tensor.is_cuda else CPU if tensor.is_cpu else NOWHERE
    try:
        array = Array(tuple(tensor.shape), tensor.stride(), dtype, tensor.data_ptr(), device)
    except RuntimeError as failure:
        raise _no_storage(name, tensor) or TypeError(f"{name} has no plain storage; {_IF_TRACED}") from failure
    if not array.address and (refusal := _no_storage(name, tensor)):
        raise refusal
    if device == NOWHERE and dry_run():  # views of one meta tensor still alias, and other tensors do not
        start = id(tensor.untyped_storage()) * MAX_EXTENT
        array = array._replace(address=start + tensor.storage_offset() * tensor.itemsize, device=CPU)
    if tensor.is_neg():
        raise ValueError(f"{name} is a negated view, whose memory has the other sign; pass its .resolve_neg()")
    return _checked(name, array)


def _describe_numpy(name: str, array: "np.ndarray") -> Array:
    address, size = array.__array_interface__["data"][0], max(array.itemsize, 1)
    strides = tuple(stride // size for stride in array.strides)
    described = _checked(name, Array(array.shape, strides, str(array.dtype), address, CPU, array.flags.writeable))
    if array.size and any(stride % size for stride, n in zip(array.strides, array.shape, strict=True) if n > 1):
        raise _misplaced(name)
    return described


def _describe_foreign(name: str, value: object) -> Array:
    return _checked(name, interchange.describe(name, value))


def _describe_number(name: str, number: float) -> Scalar:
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
                "tensor, a NumPy or DLPack array, a number, None, or a tuple, list or dataclass of those, "
                "or annotate the parameter with tw.Const"
            )
        _DESCRIBERS[type(value)] = describer
    return describer(name, value)


def is_describable(value: object) -> bool:
    return type(value) in _DESCRIBERS or _describer(value) is not None


def describe_array(name: str, value: object) -> Array:
    """As `describe`, for a value that has to be an array."""
    if not is_describable(value) or not isinstance(described := describe(name, value), Array):
        raise TypeError(f"{name} is a {type(value).__name__}; pass a torch tensor or a NumPy array")
    return described
