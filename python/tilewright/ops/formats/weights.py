"""A layer's weight, checked in the layout of its format and viewed as the kernels take it."""

from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.core.arguments import FLOAT32, FLOATS, INT32, Arguments
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.formats.packings import K_STEP, PER_WORD, Awq, Gptq, Int8, Mxfp4, Packing
from tilewright.runtime.arrays.arguments import ALIGNMENT, Array

FORMATS = ("mxfp4", "awq", "gptq", "gptq_v2", "int8")
_MX_GROUP = 32


class Weights(NamedTuple):
    """In the order of the kernels' parameters. FP8 scales are `[E]`, `[E, N]`, or with three axes for blocks."""

    data: tw.ArrayLike
    scales: tw.ArrayLike | None = None
    zeros: tw.ArrayLike | None = None
    packing: Packing | None = None


def fp8_scales(call: Arguments, name: str, scales: Any, n: int, k: int, in_blocks: bool) -> tw.ArrayLike:
    """Their shape says what each serves: a block, a channel, or all of an expert's matrix."""
    experts, blocks = call.extents["E"], (tw.cdiv(n, PANEL), tw.cdiv(k, PANEL))
    shape = call.check(name, scales, FLOAT32).shape
    if not in_blocks and shape[1:] != blocks:
        if shape == (experts, n, 1):
            return scales[..., 0]
        if shape in ((experts,), (experts, 1, 1)):
            return scales.reshape(experts)
    call.check(name, scales, FLOAT32, ["E", *blocks])
    return scales


def check_format(weight_format: object) -> None:
    if weight_format not in FORMATS:
        raise ValueError(f"argument 'weight_format' is {weight_format!r}; pass None or one of {', '.join(FORMATS)}")


def packed_width(call: Arguments, weight_format: str, w2: object) -> int:
    """The experts' width, which is the second GEMM's K."""
    check_format(weight_format)
    if weight_format == "int8":
        return call.check("w2", w2, ["int8"], "EHI").shape[2]
    if weight_format == "mxfp4":
        return call.check("w2", w2, ["uint8"], ["E", "H", "I / 32", _MX_GROUP // 2]).shape[2] * _MX_GROUP
    if weight_format == "awq":
        return call.check("w2", w2, INT32, ["E", "I", "H / 8"]).shape[1]
    return call.check("w2", w2, INT32, ["E", "I / 8", "H"]).shape[1] * PER_WORD


def packed(call: Arguments, weight_format: str, name: str, given: tuple[Any, Any, Any], n: int, k: int) -> Weights:
    """`given` has the data, scales and zeros of an `[n, k]` matrix, or of one for each expert if `call` has those."""
    (data, scales, zeros), experts = given, ["E"] * ("E" in call.extents)
    multiple = {"mxfp4": _MX_GROUP, "int8": ALIGNMENT}.get(weight_format, PER_WORD)
    if k % multiple or not k:
        raise ValueError(f"argument '{name}' has K = {k}; {weight_format} needs a positive multiple of {multiple}")
    if zeros is not None and weight_format in ("mxfp4", "int8"):
        raise TypeError(f"argument '{name}_zeros' is given, and {weight_format} has none; leave it out")
    if weight_format == "mxfp4":
        array = call.check(name, data, ["uint8"], [*experts, n, k // _MX_GROUP, _MX_GROUP // 2])
        call.check(f"{name}_scale", scales, ["uint8"], [*experts, n, k // _MX_GROUP])
        _check_rows(name, array, array.strides[-2] == _MX_GROUP // 2 or k == _MX_GROUP)
        return Weights(_as_words(data.reshape(*data.shape[:-2], k // 2)), scales, None, Mxfp4(_MX_GROUP))
    if weight_format == "int8":
        _check_rows(name, call.check(name, data, ["int8"], [*experts, n, k]))
        groups = call.check(f"{name}_scale", scales, FLOATS, [*experts, n, f"{name}'s groups"]).shape[-1]
        return Weights(_as_words(data), scales, None, Int8(_group(name, k, groups)))
    if n % PER_WORD:
        raise ValueError(f"argument '{name}' has N = {n}; {weight_format} needs a multiple of {PER_WORD}")
    call.check(name, data, INT32, [*experts, *((k, n // PER_WORD) if weight_format == "awq" else (k // PER_WORD, n))])
    groups = call.check(f"{name}_scale", scales, FLOATS, [*experts, f"{name}'s groups", n]).shape[-2]
    call.check(f"{name}_zeros", zeros, INT32, [*experts, groups, n // PER_WORD])
    group = _group(name, k, groups)
    packing = Awq(group) if weight_format == "awq" else Gptq(group, int(weight_format == "gptq"))
    return Weights(data.mT, scales.mT, zeros.mT, packing)


def _group(name: str, k: int, groups: int) -> int:
    group = k // max(groups, 1)
    if groups != 1 and (group * groups != k or (group != K_STEP // 2 and group % K_STEP)):
        raise ValueError(
            f"argument '{name}_scale' has {groups} groups along K = {k}; pass one, or groups of 32 or a multiple of 64"
        )
    return 0 if groups == 1 else group


def _check_rows(name: str, array: Array, are_blocks_adjacent: bool = True) -> None:
    """Bytes are loaded as words."""
    if array.strides[-1] != 1 or not array.is_aligned(len(array.shape) - 1) or not are_blocks_adjacent:
        raise ValueError(f"argument '{name}' has strides {array.strides}, or is unaligned; pass a contiguous copy")


def _as_words(octets: Any) -> tw.ArrayLike:
    words: Any = empty(octets, (0,), "int32")  # for the dtype as that library spells it
    return octets.view(words.dtype)
