"""`tilewright bundle`: compiles all the kernels of a workload into one file, with no GPU."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import click

import tilewright as tw
from tilewright.cli.inputs import check_not_source, load_module
from tilewright_dialect.targets import TARGETS
from tilewright_lowering.support.output import write

_MOST_SIZES = 1 << 22


def _sizes(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,12})(?:-([0-9]{1,12}))?\s*", part)
        if not found or not (numbers := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise click.BadParameter(f"{part!r} is no size or rising range; give some like 1-4096,8192")
        ranges.append(numbers)
    if sum(map(len, ranges)) > _MOST_SIZES:
        raise click.BadParameter(f"that is over {_MOST_SIZES} sizes, and each is run; give fewer")
    return sorted(set(itertools.chain(*ranges)))


def _as_ranges(sizes: Sequence[int]) -> str:
    runs = [[size for _, size in run] for _, run in itertools.groupby(enumerate(sizes), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--function", "name", default="workload", show_default=True, help="What FILE calls the workload.")
@click.option("--sizes", required=True, callback=_sizes, help="Such as token counts: 1-16384, or 1-64,128,256.")
@click.option("--target", type=click.Choice(list(TARGETS)), help="By default the GPU's.")
@click.option("--sms", "sm_count", type=click.IntRange(min=1), help="How many SMs the GPU has: 132 on an H100 SXM.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), help="Compile in so many processes; by default, one a core.")
@click.option("--list", "only_list", is_flag=True, help="Print each kernel and its sizes, and compile none.")
@click.option("-o", "output", type=click.Path(dir_okay=False, path_type=Path), help="Write here, and only on success.")
def bundle(
    file: Path,
    name: str,
    sizes: list[int],
    target: str | None,
    sm_count: int | None,
    jobs: int | None,
    only_list: bool,
    output: Path | None,
) -> None:
    """Compiles every kernel that a function in a .py file launches, at any of the sizes, into a bundle."""
    if only_list == (output is not None):
        raise click.UsageError("give either -o with the bundle's path, or --list")
    if output:
        check_not_source(output, file)
        if not output.absolute().parent.is_dir():
            raise click.UsageError(f"-o {output} is in a folder that does not exist; make that first")
    try:
        if not callable(workload := getattr(load_module(file), name, None)):
            raise click.ClickException(f"{file} has no function '{name}'; define {name}(size), or give --function")
        if output is None:
            for needed in tw.list_kernels(workload, sizes, target=target, sm_count=sm_count):
                click.echo(f"{_as_ranges(needed.sizes)}\t{needed.description}")
            return
        made = tw.precompile(workload, sizes, target=target, sm_count=sm_count, jobs=jobs)
    except (tw.CompileError, TypeError, ValueError, RuntimeError) as error:
        raise click.ClickException("\n".join([str(error), *getattr(error, "__notes__", ())])) from None
    write({str(output): made._as_bytes()})
    click.echo(f"{output}: {len(made.kernels)} kernels for {made.target} with {made.sm_count} SMs", err=True)
