"""`tilewright check`: runs a PTX file on the CPU and reports its hazards."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


class _CouldNotRun(click.ClickException):
    exit_code = 2


def _extents(context: click.Context, option: click.Parameter, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.strip("()").replace("x", ",").split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not one to three integers, such as 128 or 4,2") from None


@click.command()
@click.argument("file", type=_FILE)
@click.option("--grid", required=True, callback=_extents, metavar="X[,Y[,Z]]", help="Blocks in the grid.")
@click.option("--block", required=True, callback=_extents, metavar="X[,Y[,Z]]", help="Threads in a block.")
@click.option("--cluster", default="1", callback=_extents, metavar="X[,Y[,Z]]", help="Blocks in a cluster.")
@click.option("--shared", default=0, metavar="BYTES", help="Dynamic shared memory.")
@click.option("--arg", "specs", multiple=True, metavar="SPEC", help="One for each .param, in order.")
@click.option("--kernel", metavar="NAME", help="The entry to run, if there are several.")
@click.option("--seed", default=0, help="Picks another schedule.")
@click.option("--max-steps", type=click.IntRange(1), help="Instructions that one cluster may run.  [default: 5000000]")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="Write each buffer there as argN.npy.")
@click.option("--gpu", is_flag=True, help="Run on the GPU instead, and compare the runs bit for bit.")
@click.option("--repeat", type=click.IntRange(1), help="With --gpu: how many runs.  [default: 10]")
@click.option("--against", type=_FILE, help="With --gpu: a second PTX file that should give the same bits.")
def check(
    file: Path,
    specs: tuple[str, ...],
    seed: int,
    max_steps: int | None,
    as_json: bool,
    save: Path | None,
    gpu: bool,
    repeat: int | None,
    against: Path | None,
    **launch: Any,
) -> None:
    """Runs any PTX on the CPU and reports hazards. Exits 0 if clean, 1 on hazards, 2 if it could not run.

    \b
    A SPEC is one of:
      f32[1024], bf16[64,128]   a buffer whose element i is i mod 251
      data.npy, bf16:data.npy   a buffer from a file, optionally reinterpreted
      u32=400, f32=0.5          a scalar
      null                      a null pointer, or a tensor map that is never used
      map(BUFFER, box=64x32, swizzle=128)
                                a tensor map; BUFFER is a buffer SPEC, or argN to share that argument's
    """
    if not gpu and (repeat or against):
        raise click.UsageError("--repeat and --against compare runs on the card; add --gpu")
    from tilewright import sim
    from tilewright.cli import check_arguments

    with _refusing():
        args = check_arguments.parse(specs)
        if save:
            save.mkdir(parents=True, exist_ok=True)
        if gpu:
            from tilewright.cli.check_gpu import compare_runs

            sources = [(str(path), _read(path)) for path in (file, against) if path]
            report = sim.Report(compare_runs(sources, repeat or 10, args, launch))
            clean = f"{repeat or 10} runs of {' and '.join(name for name, _ in sources)} agree bit for bit"
        else:
            launch |= {"max_steps": max_steps} if max_steps else {}
            with _progress_bar() as progress:
                report = sim.run(_read(file), args=args, seed=seed, progress=progress, **launch)
            clean = "no hazards"
        if save:
            check_arguments.save(args, save)

    findings = {"hazards": report.hazards, "warnings": report.warnings}
    if as_json:
        click.echo(json.dumps({key: list(map(dataclasses.asdict, found)) for key, found in findings.items()}, indent=2))
    elif report.hazards or report.warnings:
        counts = (f"{len(found)} {key[:-1] if len(found) == 1 else key}" for key, found in findings.items())
        click.echo(f"{report}\n\n{', '.join(counts)}")
    else:
        click.echo(clean)
    sys.exit(1 if report.hazards else 0)


def _read(path: Path) -> str:
    """PTX is ASCII outside its comments and file names, so their encoding does not matter."""
    with click.open_file(str(path), encoding="utf-8-sig", errors="replace") as stream:
        return str(stream.read())


@contextmanager
def _refusing() -> Iterator[None]:
    from tilewright.sim import SimulationError

    try:
        yield
    except SimulationError as error:
        raise _CouldNotRun(str(error)) from None
    except OSError as error:
        raise _CouldNotRun(f"cannot use {error.filename}: {error.strerror}; give another path") from None


@contextmanager
def _progress_bar() -> Iterator[Any]:
    """Shows nothing until a run has taken two seconds."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 5
    with tqdm(unit="block", delay=2, leave=False, miniters=0, mininterval=interval) as bar:

        def show(finished: int, total: int, steps: int) -> None:
            bar.total = total
            bar.set_postfix_str(f"{steps:,} steps", refresh=False)
            bar.update(finished - bar.n)

        yield show
