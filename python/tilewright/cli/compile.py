"""`tilewright compile`: from a kernel's source to any stage, with no GPU."""

import sys
from pathlib import Path

import click

import tilewright as tw
from tilewright.cli import c_launcher
from tilewright.cli.inputs import apart, as_saved, build, check_not_source, kernel_options
from tilewright_lowering.interface import STAGES
from tilewright_lowering.support.output import write

_BY_SUFFIX = {".mlir": "tile", ".cubin": "cubin", ".twk": "twk", ".c": "c", ".h": "c"}


def _c_stem(output: str) -> str:
    path = Path(output)
    stem = path.stem if path.suffix in (".c", ".h") else path.name
    if not c_launcher.is_stem(stem):
        raise click.UsageError(
            "--emit c writes NAME.c and NAME.h, and names its functions after them; give -o NAME.c, "
            "where NAME is an ASCII letter and then letters, digits, '_', '-' or '.'"
        )
    return stem


@click.command("compile")
@kernel_options
@click.option("--emit", type=click.Choice([*STAGES, "cubin", "twk", "c"]), help="By default what -o ends in, or ptx.")
@click.option("--explain", is_flag=True, help="Print the compiler's decisions, in place of the default output.")
@click.option("-o", "output", default="-", metavar="PATH", help="Write here, and only on success.")
def compile_command(
    file: Path,
    name: str | None,
    args: tuple[str, ...],
    consts: tuple[str, ...],
    target: str | None,
    emit: str | None,
    explain: bool,
    output: str,
) -> None:
    """Compiles a kernel in a .py file, the tile IR in a .mlir file, or a saved kernel."""
    emit = emit or _BY_SUFFIX.get(Path(output).suffix.lower())
    if emit in ("cubin", "twk") and output == "-" and sys.stdout.isatty():
        raise click.UsageError(f"a {emit} file is binary; give -o a path")
    check_not_source(output, file)
    stem = _c_stem(output) if emit == "c" else None
    writes_code = emit is not None or output != "-" or not explain

    def files_and_explanation() -> tuple[dict[str, bytes], str]:
        built = build(file, name, args, consts, target)
        if file.suffix.lower() == ".twk" and emit in STAGES[1:-1]:  # it holds only the first stage and the last
            built = tw.compile_ir(built.ir("tile"), target=built.target, name=str(file))
        if stem:
            texts = c_launcher.write(built, stem)
            files = {str(Path(output).with_name(stem + suffix)): text.encode() for suffix, text in texts.items()}
        elif emit == "twk":
            files = {output: as_saved(built)}
        else:
            files = {output: built.cubin if emit == "cubin" else built.ir(emit or "ptx").encode()}
        return files, built.explain() if explain else ""

    files, explanation = apart(file, files_and_explanation)
    if writes_code:
        write(files)
    if explain:
        click.echo(explanation, err=writes_code and output == "-")
