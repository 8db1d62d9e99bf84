"""The command line of `tilewright-opt`."""

import re
import sys
from collections.abc import Sequence

import click

from tilewright_dialect.locations import location_name
from tilewright_dialect.targets import TARGETS
from tilewright_lowering.interface import Options
from tilewright_lowering.opt.job import SPLIT_MARKER, Job, split
from tilewright_lowering.opt.steps import STAGE_FLAGS, TO_PTX, PipelineError, steps_of_flags
from tilewright_lowering.passes import PASSES
from tilewright_lowering.support.output import write
from tilewright_lowering.support.reading import read_text


class _Command(click.Command):
    """Pass flags are not click options, which would lose their order: they reach `main` among its words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # LLVM's tools take a long flag after one dash too.
        return super().parse_args(ctx, [re.sub(r"^-(?=[a-z][a-z0-9-]+(=|$))", "--", arg) for arg in args])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Passes"):
            formatter.write_dl([(f"--{name}", PASSES[name].description.partition("\n")[0]) for name in sorted(PASSES)])
        stages = [(f"--{flag}", f"From front-end IR to stage '{flag.rpartition('-')[2]}'.") for flag in STAGE_FLAGS]
        with formatter.section("Pipelines"):
            formatter.write_dl(
                [
                    *stages,
                    (f"--{TO_PTX}", "From front-end IR to PTX, which is printed in place of IR."),
                    ("--pass-pipeline TEXT", "Ours and MLIR's, as in 'builtin.module(tile-verify, func.func(cse))'."),
                ]
            )


def _source_and_flags(words: Sequence[str]) -> tuple[str, list[tuple[str, str]]]:
    files, flags, remaining = [], [], iter(words)
    for word in remaining:
        if word == "-" or not word.startswith("-"):
            files.append(word)
            continue
        name, equals, value = word.lstrip("-").partition("=")
        if name == "pass-pipeline" and not equals and not (value := next(remaining, "")):
            raise click.UsageError("--pass-pipeline needs a pipeline, such as 'builtin.module(canonicalize)'")
        flags.append((name, value))
    if len(files) > 1:
        raise click.UsageError(f"there are {len(files)} input files ({', '.join(files)}); give one")
    return files[0] if files else "-", flags


@click.command(cls=_Command, context_settings={"ignore_unknown_options": True, "max_content_width": 120})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[FILE] [--PASS]...")
@click.option("-o", "output", default="-", metavar="FILE", help="Write here, and only on success.")
@click.option("--target", type=click.Choice(list(TARGETS)), default="sm_90a", show_default=True, help="The GPU.")
@click.option("--check-hints", is_flag=True, help="Trap where a multiple_of promise is broken.")
@click.option("--wait-timeout", is_flag=True, help="Turn a wait that never ends into a device assertion.")
@click.option("--split-input-file", is_flag=True, help=f"Treat each part between '{SPLIT_MARKER}' lines alone.")
@click.option("--verify-diagnostics", is_flag=True, help="Succeed if the errors match the expected-error comments.")
@click.option("--remarks", is_flag=True, help="Say on standard error what each pass did, or why it could not.")
@click.option("--mlir-print-ir-after-all", is_flag=True, help="Print the IR to standard error after each pass.")
@click.option("--mlir-print-debuginfo", is_flag=True, help="Print locations.")
def main(
    words: tuple[str, ...],
    output: str,
    target: str,
    check_hints: bool,
    wait_timeout: bool,
    split_input_file: bool,
    verify_diagnostics: bool,
    remarks: bool,
    mlir_print_ir_after_all: bool,
    mlir_print_debuginfo: bool,
) -> None:
    """Verifies the MLIR in FILE or on standard input, runs passes on it in the order given, and prints it.

    MLIR's own passes are flags too, as in --cse or --canonicalize=top-down=false.
    """
    path, flags = _source_and_flags(words)
    try:
        steps = steps_of_flags(flags)
    except PipelineError as error:
        raise click.UsageError(str(error)) from None
    job = Job(
        name="<stdin>" if path == "-" else location_name(path),
        steps=tuple(steps),
        options=Options(TARGETS[target], check_hints=check_hints, wait_timeout=wait_timeout),
        verify_diagnostics=verify_diagnostics,
        print_remarks=remarks,
        print_after_all=mlir_print_ir_after_all,
        print_locations=mlir_print_debuginfo,
    )
    text = read_text(path)
    outcomes = [job.run(part) for part in (split(text) if split_input_file else [text])]
    errors = [error for outcome in outcomes for error in outcome.errors]
    for failure in errors:
        click.echo(failure, err=True)
    if output == "-" or not errors:
        write({output: f"{SPLIT_MARKER}\n".join(outcome.output for outcome in outcomes).encode()})
    sys.exit(1 if errors else 0)
