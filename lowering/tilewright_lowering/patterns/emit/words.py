"""Between elements, one to a value, and the words in which instructions move them."""

from collections.abc import Sequence

from mlir import ir

from tilewright_dialect.dtypes import BFLOAT16, DType
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag

Words = list[ir.Value]


def word_shape(dtype: DType, count: int) -> tuple[int, int]:
    """The bits in each word, and the number of words, for `count` neighbouring elements."""
    size = dtype.itemsize * count
    bytes_each = max(min(size, 4), dtype.itemsize)
    return 8 * bytes_each, size // bytes_each


def to_words(e: Emitter, values: Sequence[ir.Value], dtype: DType) -> Words:
    bits, count = word_shape(dtype, len(values))
    if dtype.kind == "bool":
        values = [e.convert("zext", value, e.i8) for value in values]
    each = len(values) // count
    groups = [values[index : index + each] for index in range(0, len(values), each)]
    return [e.convert("bitcast", e.vector(group) if each > 1 else group[0], e.integer_type(bits)) for group in groups]


def from_words(e: Emitter, words: Sequence[ir.Value], dtype: DType) -> list[ir.Value]:
    element = e.i8 if dtype.kind == "bool" else e.register_type(dtype)
    each = ir.IntegerType(words[0].type).width // 8 // dtype.itemsize
    if each == 1:
        values = [e.convert("bitcast", word, element) for word in words]
    else:
        values = [
            v for word in words for v in e.elements(e.convert("bitcast", word, e.type(f"vector<{each}x{element}>")))
        ]
    if dtype == BFLOAT16 and each == 2:
        e.upper_halves |= zip(values[1::2], words, strict=True)
    return [e.compare("ne", value, e.constant(0, 8)) for value in values] if dtype.kind == "bool" else values


def halves(e: Emitter, words: Words) -> tuple[Words, Words]:
    if len(words) > 1:
        return words[: len(words) // 2], words[len(words) // 2 :]
    bits = ir.IntegerType(words[0].type).width // 2
    front, back = e.elements(e.convert("bitcast", words[0], e.type(f"vector<2xi{bits}>")))
    return [front], [back]


def joined(e: Emitter, front: Words, back: Words) -> Words:
    if (bits := ir.IntegerType(front[0].type).width) >= 32:
        return front + back
    return [e.convert("bitcast", e.vector(front + back), e.integer_type(2 * bits))]


def chosen(e: Emitter, condition: Flag, if_true: Words, if_false: Words) -> Words:
    return [e.select(condition, *pair) for pair in zip(if_true, if_false, strict=True)]
