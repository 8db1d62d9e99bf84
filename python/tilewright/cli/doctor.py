"""`tilewright doctor`: what is installed, what works, and what to do about the rest."""

import importlib
import os
import platform
import re
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import click

import tilewright as tw
from tilewright.cli.cache import state as cache_state
from tilewright.runtime import devices
from tilewright.runtime.storage import store, toolchain
from tilewright_lowering.support import toolkit
from tilewright_lowering.support.isolation import Crash, isolated

_CUDA = toolkit.CUDA_MAJOR  # of `ptxas` and of the driver
_INSTALL_DRIVER = f"install an NVIDIA driver for CUDA {_CUDA} (580 or later); until then, use tw.simulate()"


class _Finding(NamedTuple):
    text: str
    remedy: str = ""  # none if all is well


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "of unknown version"


def _mlir() -> _Finding:
    from mlir import ir

    ir.Context()
    return _Finding(f"xtc-mlir-python-bindings {_version('xtc-mlir-python-bindings')}")


def _ptxas() -> _Finding:
    path = toolchain.ptxas_path()
    if not (version := re.search(r"\bV((\d+)\.[\d.]+)", toolchain.ptxas_version(path))):
        return _Finding(f"{path} gives no version", toolkit.INSTALL)
    return _Finding(f"{version[1]} at {path}", "" if int(version[2]) == _CUDA else toolkit.INSTALL)


def _libdevice() -> _Finding:
    path = toolkit.libdevice_path()
    return _Finding(path) if path else _Finding("not found", toolkit.INSTALL)


def _trial(x: Any) -> None:
    tw.store(x, (0,), tw.erf(tw.load(x, (0,), (32,))))


def _compiler() -> _Finding:
    os.environ[store.SIZE_VARIABLE] = "0"  # in this child alone, so that it really compiles
    cubin = tw.kernel(_trial, target="sm_90a").compile(tw.spec(32, tw.float32)).cubin
    return _Finding(f"built a trial kernel, of {len(cubin)} bytes")


def _driver() -> _Finding:
    from tilewright.runtime import driver

    if (version := driver.version()) is None:
        return _Finding("not found", _INSTALL_DRIVER)
    return _Finding("for CUDA {}.{}".format(*version), "" if version[0] >= _CUDA else _INSTALL_DRIVER)


def _gpus() -> _Finding:
    from tilewright.runtime import driver

    if failure := driver.start_failure():
        return _Finding(f"none: {failure.cause}", failure.remedy[0].lower() + failure.remedy[1:])
    lines, remedy = [], ""
    for gpu in map(driver.device, range(driver.device_count())):
        card = "{}: {}, sm_{}{}, {} SMs".format(gpu.ordinal, gpu.name, *gpu.capability, gpu.sm_count)
        if not (target := devices.best_target(gpu.capability, gpu.shared_bytes)):
            lines.append(f"{card}, too old")
            remedy = "use a GPU of sm_80 or later, or tw.simulate()"
        elif target.is_meant_for(gpu.capability):
            lines.append(f"{card}, target {target.name}")
        else:
            lines.append(f"{card}, unknown to this version, so target {target.name}")
            remedy = remedy or "kernels run, but a later version of Tilewright may have a faster target"
    return _Finding("\n".join(lines), remedy)


def _torch() -> _Finding:
    torch = importlib.import_module("torch")
    if not torch.version.cuda:
        return _Finding(f"{torch.__version__}, for the CPU only", "to launch on its tensors, install a CUDA build")
    return _Finding(f"{torch.__version__}, for CUDA {torch.version.cuda}")


def _cache() -> _Finding:
    text = f"{click.format_filename(store.directory())}, {cache_state()}"
    is_usable = not store.limit() or store.is_writable()
    return _Finding(text, "" if is_usable else f"set {store.DIRECTORY_VARIABLE} to a writable directory")


class _Check(NamedTuple):
    name: str
    look: Callable[[], _Finding]
    remedy: str  # if looking fails
    is_needed: bool = False  # to compile


_CHECKS = (
    _Check("MLIR", _mlir, "install Tilewright's checkout or wheel again: it pins MLIR and its LLVM", is_needed=True),
    _Check("ptxas", _ptxas, toolkit.INSTALL, is_needed=True),
    _Check("libdevice", _libdevice, toolkit.INSTALL, is_needed=True),
    _Check("compiler", _compiler, "mend the above; if all of it is well, report this output", is_needed=True),
    _Check("driver", _driver, f"pip install 'cuda-bindings>=12.9,<14', or {_INSTALL_DRIVER}"),
    _Check("GPU", _gpus, "mend the driver, and check nvidia-smi"),
    _Check("torch", _torch, "pip install torch; kernels also take other libraries' arrays"),
    _Check("cache", _cache, f"correct {store.DIRECTORY_VARIABLE} or {store.SIZE_VARIABLE}"),
)


def _examine(check: _Check) -> _Finding:
    """In a child process, since a broken library may end the one that loads it."""

    def look(announce: object) -> _Finding:
        try:
            return check.look()
        except Exception as error:
            return _Finding(str(error).partition("\n")[0].partition("; ")[0] or type(error).__name__, check.remedy)

    try:
        return isolated(look)
    except Crash as crash:
        return _Finding(crash.reason, check.remedy)


@click.command()
def doctor() -> None:
    """Reports the driver, the GPUs, ptxas and MLIR, and what to do about any that is missing.

    The exit status is 1 if kernels cannot be compiled. Having no GPU is no failure.
    """
    click.echo(f"Tilewright {_version('tilewright')}, Python {platform.python_version()}, {platform.platform()}")
    can_compile = True
    for check in _CHECKS:
        text, remedy = _examine(check)
        verdict = "ok" if not remedy else "error" if check.is_needed else "note"
        lines = text.splitlines() + [f"remedy: {remedy}"] * bool(remedy)
        click.echo(f"{verdict:6}{check.name:10}" + f"\n{'':16}".join(lines))
        can_compile &= verdict != "error"
    sys.exit(0 if can_compile else 1)
