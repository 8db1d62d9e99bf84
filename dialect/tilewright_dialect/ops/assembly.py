"""The author's own PTX."""

import re
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, TEXT
from tilewright_dialect.definition import Attribute, Op, Results, several
from tilewright_dialect.dtypes import DType
from tilewright_dialect.kinds import VALUE

MAX_VALUES, MAX_PACK, MAX_TEXT = 16, 16, 1 << 16
REGISTER_BITS = {"h": 16, "r": 32, "f": 32, "l": 64, "d": 64}  # by constraint
# Those whose results follow from their operands. Any other would have effects that synchronisation cannot see.
_INSTRUCTIONS = frozenset(
    """abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma fns lg2 lop3 mad mad24
    madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub subc
    szext tanh testp xor""".split()  # noqa: SIM905
)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_OPCODE = re.compile(r"[\s{}]*(?:@!?\s*[%$]?\w+\s+)?(\.?[^\s.]*)")
_DECLARATION = re.compile(r"\.reg\b[^;]*")
OPERAND = re.compile(r"\$(\d{1,4})\b|\$\{(\d{1,4})\}")


class Words(NamedTuple):
    """The registers that hold `pack` elements of one value."""

    dtype: DType
    constraints: list[str]


class InlinePtx(Op, name="inline_ptx"):
    """Runs `text` on each `pack` elements of `sources` that a thread holds. All values have one shape and layout.

    `$0` and on are the registers of the results and then of the sources, of the classes that `constraints` lists, as in
    `=r,f,f`. Elements narrower than 32 bits share a register. The text may only compute from its operands.
    """

    sources = several(VALUE, MAX_VALUES)
    text = Attribute(TEXT)
    constraints = Attribute(TEXT)
    pack = Attribute(INT, 1)
    results = Results(VALUE, MAX_VALUES)

    @property
    def statements(self) -> str:
        """The text without its comments."""
        return _COMMENT.sub(" ", self.text).strip()

    def words(self) -> list[Words]:
        """For each result, and then each source."""
        given = [each.strip() for each in self.constraints.split(",")]
        values = [*self.results, *self.sources]
        counts = [self._word_shape(value)[1] for value in values]
        if len(given) != sum(counts):
            raise self.error(
                "the constraints do not match the operands",
                cause=f"there are {len(given)}, but with pack={self.pack} the results take "
                f"{sum(counts[: len(self.results)])} registers and the arguments {sum(counts[len(self.results) :])}",
                remedy="give one for each register, results first, as in '=r,r,r'",
            )
        found, remaining = [], iter(given)
        for index, (value, count) in enumerate(zip(values, counts, strict=True)):
            letters = [self._letter(next(remaining), value, index < len(self.results)) for _ in range(count)]
            found.append(Words(types.dtype_of(value.type), letters))
        return found

    def _word_shape(self, value: ir.Value) -> tuple[int, int]:
        size = 8 * types.dtype_of(value.type).itemsize
        bits = max(min(size * self.pack, 32), size)
        return bits, size * self.pack // bits

    def _letter(self, constraint: str, value: ir.Value, is_result: bool) -> str:
        bits, mark = self._word_shape(value)[0], "=" * is_result
        fitting = [mark + k for k, width in REGISTER_BITS.items() if width == bits or (bits < width and k in "hr")]
        if constraint.replace("=&", "=") not in fitting:
            raise self.error(
                f"the constraint {constraint!r} does not fit",
                cause=f"it is for {bits} bits of {'a result' if is_result else 'an argument'}, "
                f"{types.describe(value.type)}",
                remedy=f"write {' or '.join(fitting)}",
            )
        return constraint[-1]

    def verify(self) -> None:
        if not self.sources or len({types.shape_of(value.type) for value in (*self.sources, *self.results)}) > 1:
            raise self.error(
                "inline PTX takes and gives values of one shape", remedy="pass at least one, and broadcast the others"
            )
        if not 1 <= self.pack <= MAX_PACK or self.pack & self.pack - 1:
            raise self.error(
                f"cannot pack {self.pack} elements",
                cause="they must fill whole registers",
                remedy=f"use a power of two up to {MAX_PACK}",
            )
        self._check_text(sum(len(each.constraints) for each in self.words()))

    def _refuse(self, cause: str, remedy: str) -> Exception:
        return self.error("this inline PTX cannot be used", cause=cause, remedy=remedy)

    def _check_text(self, operands: int) -> None:
        """What LLVM would end the process for, what would reach outside the statement, and what has effects."""
        if len(self.text) > MAX_TEXT:
            raise self._refuse(f"it has {len(self.text)} characters", f"stay within {MAX_TEXT}")
        text = self.statements
        if stray := re.search(r"[^\w\s.,;:{}()<>|!@%$+\-~]", OPERAND.sub("", text), re.ASCII):
            remedy = "use tw.load and tw.store for memory" if stray[0] in "[]" else "remove it"
            raise self._refuse(f"it holds the character {stray[0]!r}", remedy)
        if "$" in OPERAND.sub("", text) or any(int(a or b) >= operands for a, b in OPERAND.findall(text)):
            raise self._refuse("a $ names no operand", f"write $0 to ${operands - 1}, results first")
        depths = [0]
        for brace in re.findall(r"[{}]", text):
            depths.append(depths[-1] + (1 if brace == "{" else -1))
        if min(depths) < 0 or depths[-1]:
            raise self._refuse("its braces do not match", "close each { with a }")
        *statements, tail = text.split(";")
        if tail.strip("{} \t\r\n") or not statements:
            raise self._refuse(f"{tail.strip()!r} is not a whole statement", "end each instruction with a semicolon")
        for statement in filter(str.strip, statements):
            found = _OPCODE.match(statement)
            if (opcode := found[1] if found and found[1] else statement.split()[0]) not in {".reg", *_INSTRUCTIONS}:
                raise self._refuse(
                    f"{opcode!r} is not an instruction that only computes on registers",
                    "correct it, or use the language for memory, control flow and whatever involves other threads",
                )
        declared = set(re.findall(r"%[A-Za-z_]+", " ".join(_DECLARATION.findall(text))))
        if foreign := sorted(set(re.findall(r"%[A-Za-z_]*", text)) - declared):
            raise self._refuse(
                f"it names {foreign[0]}, which it does not declare",
                "write operands as $0, $1 and so on; pass a position, from tw.arange or tw.block_id, as an argument",
            )
