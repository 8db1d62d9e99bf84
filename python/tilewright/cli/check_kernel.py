"""`tilewright check` for a Tilewright kernel, whose arguments have names and whose launch follows from its code."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import tilewright as tw
from tilewright import sim
from tilewright.cli import check_arguments, inputs, kernel_arguments
from tilewright.runtime.arrays.descriptions import Array
from tilewright.runtime.arrays.dtypes import numpy_dtype
from tilewright.runtime.simulation import Simulation


def built_from(
    file: Path, name: str | None, args: Sequence[str], consts: Sequence[str], target: str | None
) -> tw.Built:
    """It is compiled in a child process and run in this one, so that progress and prints show at once."""
    is_source = file.suffix.lower() == ".py"
    if not is_source and (name or consts):
        raise click.UsageError(f"{file} fixes its kernel and its constants; leave out --kernel and --const")

    def saved() -> bytes:
        with tw.simulate():  # so that the promises of tw.multiple_of are checked
            return inputs.as_saved(inputs.build(file, name, args if is_source else (), consts, target))

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.twk")).write_bytes(inputs.apart(file, saved))
        return tw.Built.load(path)


def arguments(pairs: Sequence[str]) -> dict[str, Any]:
    given = kernel_arguments.arguments(pairs)
    return {name: _filled(name, each) if isinstance(each, Array) else each for name, each in given.items()}


def _filled(name: str, spec: Array) -> NDArray[Any]:
    reaches = [max(extent - 1, 0) * stride for extent, stride in zip(spec.shape, spec.strides, strict=True)]
    first, dtype = -sum(min(reach, 0) for reach in reaches), numpy_dtype(spec.dtype_name)
    first += -first % (16 // dtype.itemsize)  # the code is compiled for an aligned address
    try:
        memory = check_arguments.numbered((first + sum(max(reach, 0) for reach in reaches) + 1,), dtype)
    except ValueError as error:
        raise sim.SimulationError(f"argument '{name}': {error}") from None
    return np.ndarray(spec.shape, dtype, memory.view(np.uint8), first * dtype.itemsize, _in_bytes(spec))


def _in_bytes(spec: Array) -> list[int]:
    return [stride * spec.dtype.itemsize for stride in spec.strides]


def run(built: tw.Built, grid: tuple[int, ...] | None, given: Mapping[str, Any], **options: Any) -> sim.Report:
    if grid is None and not built._program.compiled.persistent:
        raise click.UsageError("the kernel has no tw.tiles loop; give --grid, as in --grid 4,2")
    with Simulation(built.target, **options) as simulation, contextlib.suppress(tw.HazardError):
        try:
            (built if grid is None else built[grid])(**given)
        except (TypeError, ValueError) as error:
            raise sim.SimulationError(str(error)) from None
    if not simulation.reports:
        raise click.UsageError("the grid has no blocks, so nothing was checked; give extents from 1")
    return simulation.reports[0]
