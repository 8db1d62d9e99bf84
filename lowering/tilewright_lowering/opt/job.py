"""What `tilewright-opt` does with one piece of text."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.passmanager import PassManager

from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.errors import UNKNOWN_LINE, CompileError
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import walk
from tilewright_lowering import remarks
from tilewright_lowering.economies import fit
from tilewright_lowering.interface import Options
from tilewright_lowering.opt.expectations import mismatches
from tilewright_lowering.opt.steps import MODULE, TO_PTX
from tilewright_lowering.parsing import check_front_end, parse
from tilewright_lowering.passes import PASSES
from tilewright_lowering.pipeline import PIPELINES, compile_module, in_stretches
from tilewright_lowering.support.isolation import Announce, Crash, isolated

SPLIT_MARKER = "// -----"
VERIFY = "tile-verify"
_SCHEDULE = PIPELINES["scheduled"]


def split(text: str) -> list[str]:
    """The parts between marker lines, each padded so that its lines keep their numbers."""
    parts, skipped = [], 0
    for part in re.split(rf"^[ \t]*{SPLIT_MARKER}[ \t]*$", text, flags=re.MULTILINE):
        parts.append("\n" * skipped + part)
        skipped += part.count("\n")
    return parts


@dataclass(frozen=True)
class Outcome:
    output: str
    errors: list[str]


@dataclass(frozen=True)
class Job:
    name: str  # of the input, for messages
    steps: tuple[str, ...]
    options: Options
    verify_diagnostics: bool
    print_remarks: bool
    print_after_all: bool
    print_locations: bool

    def run(self, text: str) -> Outcome:
        try:
            result = isolated(partial(self._output_or_error, text))
        except Crash as crash:  # never something that a test may expect
            first_line = len(text) - len(text.lstrip("\n")) + 1
            remedy = "check that the IR is at the stage that it expects; if so, report this input as a bug"
            return Outcome("", [crash.describe(f"{self.name}:{first_line}", remedy)])
        output, error = ("", result) if isinstance(result, CompileError) else (result, None)
        errors = mismatches(text, self.name, error) if self.verify_diagnostics else [error] if error else []
        return Outcome(output, [self._describe(error) for error in errors])

    def _output_or_error(self, text: str, announce: Announce) -> str | CompileError:
        with remarks.collected() as found:
            try:
                return self._output(text, announce)
            except CompileError as error:
                return error
            finally:
                for remark in found if self.print_remarks else ():
                    print(remark.as_diagnostic(), file=sys.stderr, flush=True)

    def _output(self, text: str, announce: Announce) -> str:
        announce("the parser")
        module = parse(text, self.name)
        if self.steps[:1] == (TO_PTX,) or self.steps[: len(_SCHEDULE)] == _SCHEDULE:
            check_front_end(module)
        is_ours = any(step in PASSES for step in self.steps[:1]) or any(as_tile_op(op) for op in walk(module.body))
        if is_ours and self.steps[:1] != (VERIFY,):
            self._run_pass(VERIFY, module, announce)
        passes = self.steps[:-1] if (emits_ptx := self.steps[-1:] == (TO_PTX,)) else self.steps
        for stretch, is_schedule in in_stretches(passes):
            run = partial(self._run_passes, stretch, module, announce)
            if is_schedule:
                fit(module, run)
            else:
                run()
        if emits_ptx:
            announce(f"'{TO_PTX}'")
            return compile_module(module, self.options).ptx
        announce("the printer")
        return self._print(module)

    def _run_passes(self, steps: Sequence[str], module: ir.Module, announce: Announce) -> None:
        for step in steps:
            self._run_pass(step, module, announce)
            if self.print_after_all:
                print(f"// -----// IR Dump After {step} //----- //\n{self._print(module)}", file=sys.stderr, flush=True)

    def _run_pass(self, step: str, module: ir.Module, announce: Announce) -> None:
        announce(f"pass '{step}'")
        manager = PassManager(MODULE, module.context)
        if step in PASSES:
            PASSES[step].add_to(manager, self.options)
        else:
            manager.add(step)
        try:
            manager.run(module.operation)
        except ir.MLIRError as error:
            if step in PASSES:  # ours refuse bad input with a CompileError, so this one has built invalid IR
                raise
            first = next(iter(error.error_diagnostics), None)
            raise error_at(
                first.location if first else module.operation.location,
                first.message if first else "a pass failed",
                cause=f"MLIR's pass '{step}' cannot take this IR",
                remedy="look at its input with --mlir-print-ir-after-all",
            ) from None

    def _print(self, module: ir.Module) -> str:
        return module.operation.get_asm(enable_debug_info=self.print_locations).rstrip("\n") + "\n"

    def _describe(self, error: CompileError) -> str:
        if error.where == UNKNOWN_LINE:
            return self.name + str(error).removeprefix(f"{UNKNOWN_LINE}:{UNKNOWN_LINE.column}")
        return str(error)
