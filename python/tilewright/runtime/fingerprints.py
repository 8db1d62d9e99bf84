"""The quickest reading of an argument that tells it from any other, for caches of what was worked out from it.

A fingerprint is a pair: an array's address or a number's value, and its form, which is all the rest.
"""

import math
import sys
from collections.abc import Callable, Hashable
from typing import Any

from tilewright.runtime.arrays import Array, describe_array
from tilewright.runtime.constants import key_of

Fingerprint = tuple[Any, Hashable]


def _of_tensor(tensor: Any) -> Fingerprint:
    return tensor.data_ptr(), (tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), tensor.is_neg())


def _of_array(value: object) -> Fingerprint:
    array = describe_array("an argument", value)
    return array.address, array._replace(address=0)


def _of_numpy_scalar(scalar: Any) -> Fingerprint:
    item = scalar.item()
    return READERS[type(item)](item) if type(item) in (bool, int, float) else _of_constant(scalar)


def _of_constant(value: object) -> Fingerprint:
    return None, (key_of("an argument", value),)


class _Readers(dict[type, Callable[[Any], Fingerprint]]):
    def __missing__(self, kind: type) -> Callable[[Any], Fingerprint]:
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch and issubclass(kind, torch.Tensor):
            return self.setdefault(kind, _of_tensor)
        if numpy and issubclass(kind, numpy.ndarray | numpy.generic):
            return self.setdefault(kind, _of_array if issubclass(kind, numpy.ndarray) else _of_numpy_scalar)
        is_array = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
        return self.setdefault(kind, _of_array if is_array else _of_constant)


# For each type of argument. A reader may raise on a value that no launch would take.
READERS = _Readers(
    {
        bool: lambda flag: (flag, bool),
        int: lambda number: (number, int),
        float: lambda number: (number, math.copysign(1.0, number)),  # the two zeros compare equal
        type(None): lambda nothing: (None, None),
        Array: _of_array,
    }
)
