"""What every function of the library first asks of an array."""

from collections.abc import Sequence

from tilewright.runtime.arrays import Array, describe_array


def array_of(what: str, value: object, dtypes: Sequence[str]) -> Array:
    array = describe_array(what, value)
    if array.dtype_name not in dtypes:
        raise TypeError(f"{what} has dtype {array.dtype_name}; convert it to {' or '.join(dtypes)}")
    return array


def start_together(first: Array, second: Array) -> bool:
    """A kernel may be passed one array twice, but a product's result would overwrite what other blocks still read."""
    return first.address == second.address and not (first.is_empty or second.is_empty)
