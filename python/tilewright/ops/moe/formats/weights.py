"""One of the layer's two weights, checked in the layout of its format and viewed as the kernels take it."""

from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.core.arguments import FLOAT32, FLOATS, INT32, Arguments
from tilewright.ops.core.arrays import empty
from tilewright.ops.moe.formats.packings import K_STEP, PER_WORD, Awq, Gptq, Mxfp4, Packing
from tilewright.ops.moe.tiling import PANEL

FORMATS = ("mxfp4", "awq", "gptq", "gptq_v2")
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


def packed_width(call: Arguments, weight_format: str, w2: object) -> int:
    """The experts' width, which is the second GEMM's K."""
    if weight_format not in FORMATS:
        raise ValueError(f"argument 'weight_format' is {weight_format!r}; pass None or one of {', '.join(FORMATS)}")
    if weight_format == "mxfp4":
        return call.check("w2", w2, ["uint8"], ["E", "H", "I / 32", _MX_GROUP // 2]).shape[2] * _MX_GROUP
    if weight_format == "awq":
        return call.check("w2", w2, INT32, ["E", "I", "H / 8"]).shape[1]
    return call.check("w2", w2, INT32, ["E", "I / 8", "H"]).shape[1] * PER_WORD


def packed(call: Arguments, weight_format: str, name: str, given: tuple[Any, Any, Any], n: int, k: int) -> Weights:
    """`given` has the data, scales and zeros of `[n, k]` matrices."""
    data, scales, zeros = given
    multiple = _MX_GROUP if weight_format == "mxfp4" else PER_WORD
    if k % multiple or not k:
        raise ValueError(f"argument '{name}' has K = {k}; {weight_format} needs a positive multiple of {multiple}")
    if weight_format == "mxfp4":
        array = call.check(name, data, ["uint8"], ["E", n, k // _MX_GROUP, _MX_GROUP // 2])
        call.check(f"{name}_scale", scales, ["uint8"], ["E", n, k // _MX_GROUP])
        if zeros is not None:
            raise TypeError(f"argument '{name}_zeros' is given, and mxfp4 has none; leave it out")
        if array.strides[3] != 1 or not array.is_aligned(3) or (array.is_stepped(2) and array.strides[2] != 16):
            raise ValueError(f"argument '{name}' has strides {array.strides}, or is unaligned; pass a contiguous copy")
        return Weights(_as_words(data.reshape(len(data), n, k // 2)), scales, None, Mxfp4(_MX_GROUP))
    call.check(name, data, INT32, ["E", k, n // PER_WORD] if weight_format == "awq" else ["E", k // PER_WORD, n])
    groups = call.check(f"{name}_scale", scales, FLOATS, ["E", f"{name}'s groups", n]).shape[1]
    call.check(f"{name}_zeros", zeros, INT32, ["E", groups, n // PER_WORD])
    group = tw.cdiv(k, K_STEP) * K_STEP if groups == 1 else k // max(groups, 1)
    if groups != 1 and (group * groups != k or (group != K_STEP // 2 and group % K_STEP)):
        raise ValueError(
            f"argument '{name}_scale' has {groups} groups along K = {k}; pass one, or groups of 32 or a multiple of 64"
        )
    packing = Awq(group) if weight_format == "awq" else Gptq(group, int(weight_format == "gptq"))
    return Weights(data.mT, scales.mT, zeros.mT, packing)


def _as_words(octets: Any) -> tw.ArrayLike:
    words: Any = empty(octets, (0,), "int32")  # for the dtype as that library spells it
    return octets.view(words.dtype)
