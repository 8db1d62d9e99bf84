"""Atomics on the bits of a word: bitwise updates, exchange and compare-and-swap."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.definition import Op, operand, variadic
from tilewright_dialect.effects import updates
from tilewright_dialect.kinds import INDEX, MEMORY, VALUE
from tilewright_dialect.ops.memory import Atomic


class WordAtomic(Atomic):
    def infer(self) -> ir.Type:
        if (dtype := types.dtype_of(self.value.type)).bits < 32:
            raise self.error(
                f"{self.noun} cannot update {dtype}",
                cause="the hardware has it for words of 32 and 64 bits",
                remedy="keep the values in a tensor of a wider type",
            )
        return self.value.type


class AtomicBitwise(WordAtomic):
    def verify(self) -> None:
        super().verify()
        if not (dtype := types.dtype_of(self.value.type)).is_integer:
            raise self.error(
                f"{self.noun} needs integers",
                cause=f"the tensor holds {dtype}",
                remedy=f"keep the bits in a tensor of int{dtype.bits}",
            )


class AtomicAnd(AtomicBitwise, name="atomic_and"):
    """As `tile.atomic_add`, but keeps the bits that both have."""

    noun = "an atomic and"


class AtomicOr(AtomicBitwise, name="atomic_or"):
    """As `tile.atomic_add`, but keeps the bits that either has."""

    noun = "an atomic or"


class AtomicXor(AtomicBitwise, name="atomic_xor"):
    """As `tile.atomic_add`, but flips the bits that `value` has."""

    noun = "an atomic xor"


class AtomicExchange(WordAtomic, name="atomic_exchange"):
    """As `tile.atomic_add`, but replaces each element."""

    noun = "an atomic exchange"


class _Comparing(Op):
    """A base of its own puts this operand ahead of the variadic coordinates."""

    expected = operand(VALUE)


class AtomicCas(WordAtomic, _Comparing, name="atomic_cas"):
    """As `tile.atomic_exchange`, but replaces only the elements that have the bits of `expected`."""

    noun = "a compare-and-swap"
    value = operand(VALUE)
    target = operand(MEMORY, updates(), at="coords")
    coords = variadic(INDEX)

    def verify(self) -> None:
        super().verify()
        expected, value = self.expected.type, self.value.type
        if (types.shape_of(expected), types.dtype_of(expected)) != (types.shape_of(value), types.dtype_of(value)):
            raise self.error(
                "the expected and the new value differ in type",
                cause=f"they are {types.describe(expected)} and {types.describe(value)}",
                remedy="give both one shape, and the tensor's type",
            )
