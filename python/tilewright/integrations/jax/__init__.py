"""Kernels and the library in JAX. A function's launches are recorded as JAX traces it, and become one XLA call."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tilewright.integrations.jax.launches import TARGET
from tilewright.integrations.jax.placeholders import View
from tilewright.integrations.jax.recording import Recording
from tilewright.runtime import simulation
from tilewright.runtime.arrays.arguments import row_major

__all__ = ["EXPORT_CHECKS", "function"]

# For `disabled_checks`: JAX exports only the custom calls that it knows, unless it is told of others.
EXPORT_CHECKS = (jax.export.DisabledSafetyCheck.custom_call(TARGET),)


def function(host: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of JAX arrays from one that launches kernels, and returns the arrays that they write.

    `host` is given stand-ins for the arrays. It may take views of them, and make more with `.new_empty(shape, dtype)`
    and `.new_zeros(shape, dtype)`. Its other arguments are constants, and must be hashable.
    """
    if not callable(host):
        raise TypeError(f"the function is a {type(host).__name__}; pass one that launches kernels")

    @functools.partial(jax.jit, static_argnums=(0, 1, 2))
    def traced(simulated: object, tree: Any, constants: tuple[tuple[int, type, object], ...], leaves: list[Any]) -> Any:
        with Recording() as recording:
            given = [None if leaf is None else recording.memory.holding(leaf) for leaf in leaves]
            for position, _, constant in constants:
                given[position] = constant  # type: ignore[call-overload]
            args, kwargs = tree.unflatten(given)
            results = host(*args, **kwargs)
        return _as_one_call(getattr(host, "__name__", "the function"), recording, results)

    @functools.wraps(host)
    def call(*args: object, **kwargs: object) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = [leaf if isinstance(leaf, jax.Array | np.ndarray) else None for leaf in leaves]
        constants = tuple((n, type(leaf), leaf) for n, leaf in enumerate(leaves) if arrays[n] is None)
        return traced(simulation.active(), tree, constants, arrays)

    return call


def _as_one_call(name: str, recording: Recording, results: object) -> Any:
    """Each storage that a kernel writes is a result of the call, scratch memory too. Any contents are passed in."""
    leaves, tree = jax.tree.flatten(results)
    views = [recording.memory.view_of(f"a result of {name}", leaf) for leaf in leaves]
    if not views:
        raise TypeError(f"{name} returns no array, so JAX would drop its launches; return what they write")
    if retyped := [view.array.dtype_name for view in views if view.array.dtype_name != str(view.storage.dtype)]:
        raise TypeError(
            f"{name} returns {retyped[0]}, as a view of another type or as a type that JAX has turned off; "
            "return the array as it was made, or set jax_enable_x64"
        )
    returned, written = {view.storage for view in views}, recording.written
    if lost := [what for storage, what in written.items() if storage.is_argument and storage not in returned]:
        raise ValueError(
            f"{lost[0]} is written, and is an argument of {name}, which JAX cannot change; "
            "return it, or write to an array from .new_empty()"
        )
    inputs = [each for each in recording.memory.storages if each.contents is not None]
    outputs = [each for each in recording.memory.storages if each in written or each.contents is None]
    call = jax.ffi.ffi_call(
        TARGET,
        [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in outputs],
        vmap_method="sequential",
        input_output_aliases={inputs.index(each): n for n, each in enumerate(outputs) if each.contents is not None},
    )
    values = {each: each.contents() for each in inputs if each.contents}
    values |= zip(outputs, call(*values.values(), **recording.attributes([*inputs, *outputs])), strict=True)
    return tree.unflatten([_read(view, values[view.storage]) for view in views])


def _read(view: View, storage: jax.Array) -> jax.Array:
    flat, shape, strides = storage.reshape(-1), view.array.shape, view.array.strides
    offset = view.offset // storage.dtype.itemsize
    if all(extent < 2 or a == b for extent, a, b in zip(shape, strides, row_major(shape), strict=True)):
        return flat[offset : offset + math.prod(shape)].reshape(shape)
    return flat[offset + sum(map(jnp.multiply, jnp.indices(shape, sparse=True), strides))]
