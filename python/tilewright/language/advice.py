"""What to write in place of the names, methods and keywords that people bring from Triton, torch and NumPy."""

import difflib
from collections.abc import Iterable

import tilewright

_MASKS = "leave it out: what lies outside a tensor loads as `fill` and is not stored, and t[:count] is a shorter tensor"

_INSTEAD = {
    name: remedy
    for names, remedy in {
        "program_id": "use tw.block_id(axis)",
        "num_programs": "use tw.num_blocks(axis)",
        "constexpr": "use tw.Const",
        "jit": "use @tw.kernel; a helper needs no decorator",
        "sync syncthreads barrier debug_barrier fence": "leave it out; the compiler places every barrier and fence",
        "make_block_ptr make_tensor_descriptor advance stride strides data_ptr": (
            "pass coordinates to tw.load and tw.store; a tensor carries its own strides"
        ),
        "cat concatenate": "use tw.concat(tiles, axis)",
        "join interleave": "use tw.stack((x, y), -1), and reshape that to interleave them",
        "take_along_axis take_along_dim": "use tw.gather(x, index, axis)",
        "take index_select": "index with a tile, as in x[index]",
        "scatter index_put put": "use x.at[index].set(value) for a tile, and tw.store for a tensor",
        "split chunk unbind": "slice it, as in x[:, :half] or x[:, 0::2]",
        "trans transpose t mT swapaxes": "use x.T or x.permute(*axes)",
        "reshape view flatten ravel": "use x.reshape(*shape)",
        "permute": "use x.permute(*axes)",
        "squeeze": "index the axis away, as in x[:, 0]",
        "unsqueeze expand_dims": "add the axis with None, as in x[:, None]",
        "broadcast_to expand repeat": "use x.broadcast_to(shape)",
        "astype cast type type_as float half long int bfloat16": "convert with x.to(dtype), as in x.to(tw.float32)",
        "size numel": "use x.shape[axis], or math.prod(x.shape)",
        "item contiguous clone detach": "leave it out",
        "ones ones_like": "use tw.full(shape, 1, dtype)",
        "zeros_like empty_like": "use tw.zeros(x.shape, x.dtype)",
        "full_like": "use tw.full(x.shape, value, x.dtype)",
        "mean": "divide tw.sum by the count of real elements, which leaves out a tile's padding",
        "amax": "use tw.max(x, axis)",
        "amin": "use tw.min(x, axis)",
        "matmul mm bmm": "use tw.dot(a, b)",
        "pow power square": "use x ** y",
        "relu": "use tw.maximum(x, 0)",
        "silu": "use x * tw.sigmoid(x)",
        "clip": "use tw.clamp(x, min, max)",
        "masked_fill": "use tw.where(condition, value, x)",
        "bincount histc": "use tw.histogram(x, bins)",
        "scan": "use tw.associative_scan(x, axis, combine_fn)",
        "prod": "use tw.reduce(x, axis, operator.mul)",
        "asm inline_asm inline_ptx": "use tw.inline_asm_elementwise(asm, constraints, args, dtype)",
        "inf nan pi e": "take the constant from Python's math module",
        "finfo iinfo": "use torch's or NumPy's, which take x.dtype in a kernel",
        "next_power_of_2": "leave it out; a tile's extents need not be powers of two",
        "double": "use tw.float64",
        "random rand_like randn_like bernoulli dropout": "use tw.rand(seed, offsets) or tw.randn(seed, offsets)",
    }.items()
    for name in names.split()
}

_KEYWORDS = {
    "dim": "axis",
    "keepdim": "keepdims",
    "keep_dims": "keepdims",
    "other": "fill",
    "eviction_policy": "evict",
    "cache_modifier": "evict",
    "num_bins": "bins",
    "num_stages": "stages",
    "num_warps": "warps",
    "input_precision": "precision",
}


def _nearest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, list(known), 1, 0.8)), None)


def for_function(name: str) -> str:
    """The remedy for a function of this name that is not the language's."""
    if name in tilewright.__all__:
        return f"use tw.{name}"
    if name in _INSTEAD:
        return _INSTEAD[name]
    if nearest := _nearest(name, tilewright.__all__):
        return f"use tw.{nearest}, if that is what was meant"
    return "build it from the operators and the tw functions, which dir(tw) lists"


def for_attribute(name: str, public: Iterable[str]) -> str:
    if name in _INSTEAD:
        return _INSTEAD[name]
    if name in tilewright.__all__:
        return f"call the function, as in tw.{name}(x)"
    if nearest := _nearest(name, public):
        return f"use .{nearest}, if that is what was meant"
    return "other operations are functions, such as tw.exp(x) and tw.load(t, coords, shape)"


def for_keywords(given: Iterable[str], parameters: Iterable[str]) -> str | None:
    """The remedy for the first keyword of a function of the language that is known by another name, or is needless."""
    known = set(parameters)
    for keyword in (each for each in given if each not in known):
        if keyword in ("mask", "boundary_check") and "coords" in known:
            return _MASKS
        if (meant := _KEYWORDS.get(keyword) or _nearest(keyword, known)) in known:
            return f"write {meant}= for {keyword}="
    return None
