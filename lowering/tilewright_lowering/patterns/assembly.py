"""The author's inline PTX."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.ops.assembly import OPERAND, REGISTER_BITS
from tilewright_dialect.targets import Target
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.words import from_words, to_words, word_shape
from tilewright_lowering.support import toolkit

_FLOAT_REGISTERS = {"f": "f32", "d": "f64"}
_OWN = "%own_"


def _register_type(e: Emitter, constraint: str) -> ir.Type:
    return e.type(_FLOAT_REGISTERS.get(constraint, f"i{REGISTER_BITS[constraint]}"))


def _as_register(e: Emitter, word: ir.Value, constraint: str) -> ir.Value:
    wide = e.convert("zext", word, e.integer_type(REGISTER_BITS[constraint]))
    return e.convert("bitcast", wide, _register_type(e, constraint))


def _as_word(e: Emitter, register: ir.Value, constraint: str, bits: int) -> ir.Value:
    wide = e.convert("bitcast", register, e.integer_type(REGISTER_BITS[constraint]))
    return e.convert("trunc", wide, e.integer_type(bits))


@pattern(ops.InlinePtx)
def lower_inline_ptx(op: ops.InlinePtx, ctx: Context) -> list[list[ir.Value]]:
    e, pack, words = ctx.e, op.pack, op.words()
    if len({ctx.layout(value) for value in (*op.sources, *op.results)}) > 1:
        raise op.error(f"the layouts of {op.name} do not match", remedy="run --tile-assign-layouts first")
    outputs, inputs = words[: len(op.results)], words[len(op.results) :]
    written, read = ([letter for each in side for letter in each.constraints] for side in (outputs, inputs))
    # Each copy has a scope for its registers, whose names must not hide those that LLVM gives the operands.
    text = f"{{ {op.statements.replace('%', _OWN)} }}"
    if complaint := _complaint(text, "".join(written + read), ctx.target):
        raise op.error(
            f"ptxas refuses this inline PTX for {ctx.target.name}",
            cause=complaint,
            remedy="correct the text or its constraints, or compile for a target that has the instruction",
        )
    # A result may be written before the last argument is read.
    constraints = ir.StringAttr.get(",".join([f"=&{letter}" for letter in written] + read))
    kinds = [_register_type(e, letter) for letter in written]
    type_ = e.type(f"!llvm.struct<({', '.join(map(str, kinds))})>") if kinds[1:] else kinds[0]
    count, results = len(ctx.registers(op.sources[0])), [list[ir.Value]() for _ in outputs]
    for first in range(0, count, pack):
        taken = [min(index, count - 1) for index in range(first, first + pack)]
        operands = [
            _as_register(e, word, letter)
            for source, (dtype, letters) in zip(op.sources, inputs, strict=True)
            for word, letter in zip(to_words(e, [ctx.registers(source)[i] for i in taken], dtype), letters, strict=True)
        ]
        made = e.pure("llvm.inline_asm", type_, *operands, asm_string=ir.StringAttr.get(text), constraints=constraints)
        registers = iter(
            e.op("llvm.extractvalue", kind, made, position=e.attribute(f"array<i64: {index}>")) if kinds[1:] else made
            for index, kind in enumerate(kinds)
        )
        for elements, (dtype, letters) in zip(results, outputs, strict=True):
            bits = word_shape(dtype, pack)[0]
            elements += from_words(e, [_as_word(e, next(registers), letter, bits) for letter in letters], dtype)
    return [elements[:count] for elements in results]


@functools.lru_cache(maxsize=256)
def _complaint(text: str, constraints: str, target: Target) -> str:
    """What `ptxas` has against the text alone. In the whole kernel, it could not be told from a fault of ours."""
    if (ptxas := toolkit.ptxas_path()) is None:  # the simulator needs none, and reads the text itself
        return ""
    lines = [
        f".version {target.ptx_version // 10}.{target.ptx_version % 10}",
        f".target {target.name}",
        ".address_size 64",
        ".entry check() {",
        *(f".reg .b{REGISTER_BITS[letter]} %operand{index};" for index, letter in enumerate(constraints)),
        OPERAND.sub(lambda found: f"%operand{int(found[1] or found[2])}", text),
        "ret; }",
    ]
    with tempfile.TemporaryDirectory(prefix="tilewright-") as directory:
        Path(directory, "inline.ptx").write_text("\n".join(lines), encoding="utf-8")
        command = [ptxas, f"--gpu-name={target.name}", "inline.ptx"]
        finished = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", errors="replace")
    if not finished.returncode:
        return ""
    log = (finished.stdout + finished.stderr).replace("%operand", "$").replace(_OWN, "%")
    problems = re.findall(r"(?:error|fatal) *: (.*)", log)
    return problems[0] if problems else f"it ended with status {finished.returncode}"
