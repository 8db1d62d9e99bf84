"""Compiles and runs one case, and compares every byte of its allocations with the model's."""

import runpy
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tilewright as tw
from kernelgen.model_values import widened
from tilewright.runtime.arrays.descriptions import describe_array

# What the compiler made of the kernel, by the text in its PTX.
_INSTRUCTIONS = (
    "cp.async.cg",
    "cp.async.ca",
    "cp.async.bulk.tensor",
    "cp.async.bulk.shared",
    "cp.async.bulk.global",
    "cp.reduce.async.bulk",
    "multicast::cluster",
    "st.bulk",
    "ldmatrix",
    "stmatrix",
    "mma.sync",
    "wgmma.mma_async",
    "tcgen05.mma",
    "cta_group::2",
    "block_scale",
    "setmaxnreg",
)


class Outcome(NamedTuple):
    verdict: str  # "clean", "refused" or "failed"
    summary: str = ""
    details: str = ""
    features: frozenset[str] = frozenset()


class Mismatch(Exception):
    pass


def check(case, on_gpu=False):
    features = set(case.features)
    try:
        storages = case.storages()
        built = compiled(case, storages)
        features |= {f"PTX {text}" for text in _INSTRUCTIONS if text in built.ptx}
        assert not case.assembles or built.cubin
        (_run_on_gpu if on_gpu else _simulate)(case, built[case.blocks] if case.blocks else built, storages)
        _compare(case, storages)
    except tw.CompileError as error:
        return Outcome(*_judged(case, error), str(error), frozenset(features))
    except tw.HazardError as error:
        return Outcome("failed", f"hazard: {error.report.hazards[0].kind}", str(error), frozenset(features))
    except Exception as error:
        summary = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return Outcome("failed", summary, "".join(traceback.format_exception(error, limit=-6)), frozenset(features))
    return Outcome("clean", features=frozenset(features))


def _judged(case, error):
    if error.summary.startswith(("ptxas", "internal error")):
        return "failed", error.summary
    parts = {"line": Path(error.where.file).name == case.file, "cause": error.cause, "remedy": error.remedy}
    if missing := [name for name, part in parts.items() if not part]:
        return "failed", f"refused with no {' or '.join(missing)}: {error.summary}"
    return "refused", error.summary


def _arguments(case, storages):
    views = {spec: spec.view(storage) for spec, storage in storages.items()}
    return [views.get(argument, argument) for argument in case.arguments.values()]


def compiled(case, storages):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, case.file)).write_text(str(case))
        kernel = runpy.run_path(str(path))["generated"]
        return kernel.options(target=case.target).compile(*_arguments(case, storages))


def _simulate(case, launch, storages):
    with tw.simulate(seed=case.seed) as simulation:
        launch(*_arguments(case, storages))
    for warning in (warning for report in simulation.reports for warning in report.warnings):
        raise Mismatch(f"the simulator warns of {warning.kind}\n{warning}")


def _run_on_gpu(case, launch, storages):
    import torch

    hosts = {spec: torch.from_numpy(storage.view(np.uint8)) for spec, storage in storages.items()}
    copies = {spec: host.cuda() for spec, host in hosts.items()}

    def on_device(spec):  # as a description, since torch has no negative strides
        array, copy = describe_array("an argument", spec.view(storages[spec])), copies[spec]
        return array._replace(address=copy.data_ptr() + spec.start * storages[spec].itemsize, device=copy.get_device())

    launch(*(on_device(argument) if argument in copies else argument for argument in case.arguments.values()))
    for spec, host in hosts.items():
        host.copy_(copies[spec])


def _compare(case, storages):
    for spec, expected in case.expected().items():
        actual, expected = widened(storages[spec]), widened(expected)
        if len(wrong := np.flatnonzero(actual != expected)):
            name = next(name for name, argument in case.arguments.items() if argument is spec)
            where = np.argwhere(spec.positions() == wrong[0])
            raise Mismatch(
                f"wrong values\n{len(wrong)} in {name}, the first at {where[0] if len(where) else 'no element'}: "
                f"{actual[wrong[:8]]} in place of {expected[wrong[:8]]}"
            )
