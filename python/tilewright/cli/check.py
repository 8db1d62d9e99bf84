"""`tilewright check`: runs a kernel, a Python program, CUDA C++ or PTX on the CPU and reports its hazards."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilewright.cli.inputs import SUFFIXES
from tilewright_dialect.targets import TARGETS

if TYPE_CHECKING:
    from tilewright.sim import Report

_Outcome = tuple["Report", dict[str, Any], str]  # also the buffers by name, and what to say if nothing was found

_KERNEL, _PROGRAM, _CUDA, _PTX = "a Tilewright kernel", "a Python program", "CUDA C++", "PTX"
_CUDA_SUFFIXES = (".cu", ".cuh")
_SUITS = {  # the options that only some inputs take
    "const": (_KERNEL,),
    "target": (_KERNEL, _PROGRAM, _CUDA),
    "save": (_KERNEL, _CUDA, _PTX),
    **dict.fromkeys(("block", "cluster", "shared", "gpu", "repeat", "against"), (_PTX, _CUDA)),
    **dict.fromkeys(("include", "define", "nvcc"), (_CUDA,)),
}
_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


class _CouldNotRun(click.ClickException):
    exit_code = 2


def _extents(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        return tuple(int(part) for part in text.strip("()").replace("x", ",").split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not one to three integers, such as 128 or 4,2") from None


@click.command()
@click.argument("file", type=_FILE)
@click.argument("argv", nargs=-1, metavar="[-- ARGS]")
@click.option("--grid", callback=_extents, metavar="X[,Y[,Z]]", help="Blocks in the grid.")
@click.option("--arg", "specs", multiple=True, metavar="SPEC", help="NAME=SPEC; for PTX, one for each .param in order.")
@click.option("--kernel", metavar="NAME", help="The kernel or the entry to run, if there are several.")
@click.option("--seed", default=0, help="Picks another schedule.")
@click.option("--max-steps", type=click.IntRange(1), help="Instructions that one cluster may run.  [default: 5000000]")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="Write each buffer there as a .npy.")
@click.option("--const", multiple=True, metavar="NAME=VALUE", help="For a .py file: a constant.")
@click.option("--target", type=click.Choice(list(TARGETS)), help="By default the kernel's own, or sm_90a.")
@click.option("--block", callback=_extents, metavar="X[,Y[,Z]]", help="For PTX: threads in a block.")
@click.option("--cluster", callback=_extents, metavar="X[,Y[,Z]]", help="For PTX: blocks in a cluster.")
@click.option("--shared", type=int, metavar="BYTES", help="For PTX: dynamic shared memory.")
@click.option("--include", "-I", multiple=True, metavar="DIR", help="For CUDA C++: a folder of headers.")
@click.option("--define", "-D", multiple=True, metavar="NAME[=VALUE]", help="For CUDA C++: a macro.")
@click.option("--nvcc", is_flag=True, help="For CUDA C++ with host code: compile with nvcc and g++, not NVRTC.")
@click.option("--gpu", is_flag=True, help="For PTX: run on the GPU instead, and compare the runs bit for bit.")
@click.option("--repeat", type=click.IntRange(1), help="With --gpu: how many runs.  [default: 10]")
@click.option("--against", type=_FILE, help="With --gpu: a second PTX file that should give the same bits.")
def check(file: Path, specs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Runs GPU code on the CPU and reports hazards. Exits 0 if clean, 1 on hazards, 2 if it could not run.

    A .py, .mlir or .twk file takes its arguments by name, as in --arg x=f16[64,64] --arg n=3.
    With no --arg, --const, --kernel or --grid, a .py file is run as a program, and every Triton or Tilewright
    launch in it is checked. A .cu file is compiled, and then launched as PTX is.

    \b
    For PTX, a SPEC is one of:
      f32[1024], bf16[64,128]   a buffer whose element i is i mod 251
      data.npy, bf16:data.npy   a buffer from a file, optionally reinterpreted
      u32=400, f32=0.5          a scalar
      null                      a null pointer, or a tensor map that is never used
      map(BUFFER, box=64x32, swizzle=128)
                                a tensor map; BUFFER is a buffer SPEC, or argN to share that argument's
    """
    from tilewright.cli import check_arguments

    kind, save = _kind_of(file, specs, options), options["save"]
    _check_options(options, kind)
    with _refusing():
        if save:
            save.mkdir(parents=True, exist_ok=True)
        report, buffers, clean = {_KERNEL: _run_kernel, _PROGRAM: _run_program}.get(kind, _run_ptx)(
            file, specs, options
        )
        if save:
            check_arguments.save(buffers, save)

    findings = {"hazards": report.hazards, "warnings": report.warnings}
    if as_json:
        click.echo(json.dumps({key: list(map(dataclasses.asdict, found)) for key, found in findings.items()}, indent=2))
    elif report.hazards or report.warnings:
        counts = (f"{len(found)} {key[:-1] if len(found) == 1 else key}" for key, found in findings.items())
        click.echo(f"{report}\n\n{', '.join(counts)}")
    else:
        click.echo(clean)
    sys.exit(1 if report.hazards else 0)


def _kind_of(file: Path, specs: tuple[str, ...], options: dict[str, Any]) -> str:
    suffix = file.suffix.lower()
    if suffix == ".py" and not (specs or options["const"] or options["kernel"] or options["grid"]):
        return _PROGRAM
    return _KERNEL if suffix in SUFFIXES else _CUDA if suffix in _CUDA_SUFFIXES else _PTX


def _check_options(options: dict[str, Any], kind: str) -> None:
    for name, kinds in _SUITS.items():
        if options[name] and kind not in kinds:
            raise click.UsageError(f"--{name} is for {' or '.join(kinds)}, and this is {kind}; leave it out")
    if options["argv"] and kind != _PROGRAM:
        raise click.UsageError(f"{options['argv'][0]} is one argument too many; only {_PROGRAM} takes its own")
    for name in ("grid", "block") if kind in (_PTX, _CUDA) else ():
        if options[name] is None:
            raise click.UsageError(f"{kind} does not say how it is launched; give --{name}")
    if not options["gpu"] and (options["repeat"] or options["against"]):
        raise click.UsageError("--repeat and --against compare runs on the card; add --gpu")


def _of_simulator(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("seed", "max_steps") if options[name] is not None}


def _run_kernel(file: Path, specs: tuple[str, ...], options: dict[str, Any]) -> _Outcome:
    from tilewright.cli import check_kernel

    given = check_kernel.arguments(specs)
    built = check_kernel.built_from(file, options["kernel"], specs, options["const"], options["target"])
    with _progress_bar() as progress:
        report = check_kernel.run(built, options["grid"], given, progress=progress, **_of_simulator(options))
    return report, {name: each for name, each in given.items() if hasattr(each, "shape")}, "no hazards"


def _run_program(file: Path, specs: tuple[str, ...], options: dict[str, Any]) -> _Outcome:
    from tilewright.cli import check_script

    with _progress_bar() as progress:
        settings = {"progress": progress, **_of_simulator(options)}
        report, launches = check_script.run(file, options["argv"], options["target"], **settings)
    return report, {}, f"no hazards in {launches} launch{'es' * (launches > 1)}"


def _ptx_of(file: Path, options: dict[str, Any]) -> tuple[str, str | None]:
    """Also gives the entry's name in it."""
    if file.suffix.lower() not in _CUDA_SUFFIXES:
        return _read(file), options["kernel"]
    from tilewright.integrations import cuda

    settings = {name: options[name] for name in ("kernel", "target", "include", "define", "nvcc")}
    compiled = cuda.compile_file(file, **settings)
    return compiled.ptx, compiled.entry


def _run_ptx(file: Path, specs: tuple[str, ...], options: dict[str, Any]) -> _Outcome:
    from tilewright import sim
    from tilewright.cli import check_arguments

    args = check_arguments.parse(specs)
    buffers = {f"arg{position}": array for position, array in check_arguments.buffers(args).items()}
    ptx, entry = _ptx_of(file, options)
    launch = {"grid": options["grid"], "block": options["block"], "kernel": entry}
    launch |= {"cluster": options["cluster"] or (1,), "shared": options["shared"] or 0}
    if not options["gpu"]:
        with _progress_bar() as progress:
            report = sim.run(ptx, args=args, progress=progress, **launch, **_of_simulator(options))
        return report, buffers, "no hazards"
    from tilewright.cli.check_gpu import compare_runs

    sources, repeat = [(str(file), ptx)], options["repeat"] or 10
    if other := options["against"]:
        sources.append((str(other), _ptx_of(other, options)[0]))
    clean = f"{repeat} runs of {' and '.join(name for name, _ in sources)} agree bit for bit"
    return sim.Report(compare_runs(sources, repeat, args, launch)), buffers, clean


def _read(path: Path) -> str:
    """PTX is ASCII outside its comments and file names, so their encoding does not matter."""
    with click.open_file(str(path), encoding="utf-8-sig", errors="replace") as stream:
        return str(stream.read())


@contextmanager
def _refusing() -> Iterator[None]:
    from tilewright.sim import SimulationError

    try:
        yield
    except click.ClickException as error:
        error.show()
        sys.exit(_CouldNotRun.exit_code)  # its own 1 would say that there are hazards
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
