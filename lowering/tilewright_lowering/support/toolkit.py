"""Finds `ptxas` and libdevice: in NVIDIA's wheels, or else in an installed CUDA toolkit."""

import shutil
import sys
from pathlib import Path

CUDA_MAJOR = 13
INSTALL = f"pip install 'nvidia-cuda-nvcc=={CUDA_MAJOR}.*' 'nvidia-nvvm=={CUDA_MAJOR}.*'"

_PTXAS, _LIBDEVICE = "bin/ptxas", "nvvm/libdevice/libdevice.10.bc"


def _in_wheels(file: str) -> str | None:
    """`cuda.pathfinder` looks only in site-packages, and so misses `pip install --target` and PYTHONPATH."""
    places = (Path(folder, "nvidia", f"cu{CUDA_MAJOR}", file) for folder in map(str, sys.path))
    return next(filter(None, map(_existing, places)), None)


def _existing(file: Path) -> str | None:
    try:
        return str(file.resolve()) if file.is_file() else None
    except OSError:  # a folder that this user may not enter
        return None


def ptxas_path() -> str | None:
    from cuda.pathfinder import find_nvidia_binary_utility

    return _in_wheels(_PTXAS) or find_nvidia_binary_utility("ptxas") or shutil.which("ptxas")


def libdevice_path() -> str | None:
    return _in_wheels(_LIBDEVICE) or _installed_libdevice()


def _installed_libdevice() -> str | None:
    from cuda.pathfinder import find_bitcode_lib

    try:
        return str(find_bitcode_lib("device"))
    except RuntimeError:  # it knows a toolkit only by CUDA_HOME
        ptxas = ptxas_path()
        return ptxas and _existing(Path(ptxas).resolve().parent.parent / _LIBDEVICE)
