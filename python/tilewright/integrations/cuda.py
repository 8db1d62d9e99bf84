"""CUDA C++ for the simulator: `compile_file("kernel.cu").run(grid=4, block=128, args=[...])`."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from tilewright import sim
from tilewright.runtime.options import checked_target
from tilewright.runtime.simulation import DEFAULT_TARGET

__all__ = ["CudaKernel", "compile_file"]

_INSTALL = "install Tilewright with its `cuda` extra"
_ENTRY = "tilewright_entry"
_LONGEST_LOG = 40  # lines
_HOST_CODE = "If the file has host code or the host's headers, add --nvcc (nvcc=True), which needs g++"
# nvcc declares these unasked. Their header does not compile with an older NVRTC, and as templates they yield to it.
_PRELUDE_NAME = "tilewright_prelude.h"
_PRELUDE = """
template <class = void> void cudaGridDependencySynchronize() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
template <class = void> void cudaTriggerProgrammaticLaunchCompletion() {
  asm volatile("griddepcontrol.launch_dependents;");
}
"""


@dataclass(frozen=True)
class CudaKernel:
    ptx: str
    entry: str | None  # its name in the PTX, if one was asked for

    def run(self, **launch: Any) -> sim.Report:
        """`launch` has the keywords of `tilewright.sim.run`."""
        return sim.run(self.ptx, kernel=self.entry, **launch)


def compile_file(
    path: str | os.PathLike[str],
    kernel: str | None = None,
    *,
    target: str | None = None,
    include: Iterable[str | os.PathLike[str]] = (),
    define: Iterable[str] = (),
    nvcc: bool = False,
) -> CudaKernel:
    """Compiles a C++20 file to PTX with source lines.

    Args:
        kernel: A `__global__` function as C++ names it, such as `gemm<128, 64>`. A file with just one needs none.
        target: sm_90a by default.
        include: Folders to search for headers, before CUDA's own.
        define: Macros, each as `NAME` or `NAME=VALUE`.
        nvcc: Uses `nvcc` and the host's `g++`. NVRTC, the default, takes device code only.

    Raises:
        SimulationError: The file does not compile. The message has the compiler's.
    """
    if isinstance(include, str | os.PathLike) or isinstance(define, str):
        raise TypeError("include and define take several items; pass each as a list")
    path, include = Path(path), [Path(folder) for folder in include]
    if missing := next((folder for folder in include if not folder.is_dir()), None):
        raise sim.SimulationError(f"there is no folder {missing} to include; correct the path")
    architecture = (checked_target(target) or DEFAULT_TARGET).name.replace("sm_", "compute_")
    options = [f"-arch={architecture}", "-std=c++20", "-lineinfo", "-w", *(f"-D{macro}" for macro in define)]
    options += [f"-I{folder}" for folder in (path.parent, *include, _headers("cccl"), _headers("cudart"))]
    compiled = (_with_nvcc if nvcc else _with_nvrtc)(path, kernel, options)
    if ".entry" not in compiled.ptx:
        raise sim.SimulationError(f"{path} has no kernel that is not a template; name one, as in --kernel 'gemm<128>'")
    return compiled


def _headers(library: str) -> str:
    if not (folder := pathfinder.find_nvidia_header_directory(library)):
        raise sim.SimulationError(f"CUDA's {library} headers are missing; {_INSTALL}")
    return str(folder)


def _failure(path: Path, log: str, remedy: str = "") -> sim.SimulationError:
    lines = log.strip().splitlines()
    first = next((at for at, line in enumerate(lines) if "error" in line), 0)
    return sim.SimulationError("\n".join([f"{path} does not compile:", *lines[first:][:_LONGEST_LOG], remedy]).strip())


def _call(function: Any, *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise sim.SimulationError(f"{function.__name__} failed with {status.name}; check the kernel's name and options")
    return results[0] if results else None


def _text(size_of: Any, get: Any, program: object) -> str:
    _call(get, program, buffer := bytearray(_call(size_of, program)))
    return buffer.rstrip(b"\0").decode(errors="replace")


def _with_nvrtc(path: Path, kernel: str | None, options: list[str]) -> CudaKernel:
    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        raise sim.SimulationError(f"NVRTC is missing; {_INSTALL}") from None
    source = path.read_bytes()
    if b"\0" in source:  # NVRTC would stop reading there
        raise sim.SimulationError(f"{path} is binary, or UTF-16; save it as UTF-8")
    options = [*options, "-default-device", "-device-int128", f"-include={_PRELUDE_NAME}"]
    with ExitStack() as cleanup:
        # A folder, rather than headers in memory, so that it is searched last.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        for name, text in (_standard_headers() | {_PRELUDE_NAME: _PRELUDE}).items():
            (folder / name).write_text(text)
        program = _call(nvrtc.nvrtcCreateProgram, source.removeprefix(b"\xef\xbb\xbf"), os.fsencode(path), 0, [], [])
        cleanup.callback(nvrtc.nvrtcDestroyProgram, program)
        if kernel:
            _call(nvrtc.nvrtcAddNameExpression, program, kernel.encode())
        encoded = [os.fsencode(option) for option in (*options, f"-I{folder}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise _failure(path, _text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program), _HOST_CODE)
        entry = _call(nvrtc.nvrtcGetLoweredName, program, kernel.encode()).decode() if kernel else None
        return CudaKernel(_text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program), entry)


def _standard_headers() -> dict[str, str]:
    """NVRTC has no standard library, so these stand in for the headers that device code commonly includes."""
    integers = [f"{sign}int{width}_t" for sign in ("", "u") for width in (8, 16, 32, 64, "ptr")]
    alias = "namespace std { using namespace ::cuda::std; }\n"
    wrapped = ("array", "bit", "limits", "tuple", "type_traits", "utility", "cassert", "cfloat", "climits", "cmath")
    headers = {name: f"#include <cuda/std/{name}>\n{alias}" for name in (*wrapped, "cstddef", "cstdint")}
    headers["cstdint"] += "".join(f"using ::cuda::std::{name};\n" for name in integers)
    headers |= dict.fromkeys(("cstdio", "cstdlib", "cstring"), "#include <cstddef>\n")  # printf and memcpy are built in
    from_c = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")
    return headers | {f"{name}.h": f"#include <c{name}>\n" for name in from_c}


def _with_nvcc(path: Path, kernel: str | None, options: list[str]) -> CudaKernel:
    with tempfile.TemporaryDirectory() as folder:
        # Taking the kernel's address instantiates it, and shows its mangled name.
        (main := Path(folder, "main.cu")).write_text(f"__device__ void* {_ENTRY} = (void*){kernel};" if kernel else "")
        command = [pathfinder.find_nvidia_binary_utility("nvcc"), "-ptx", "--expt-relaxed-constexpr", *options]
        command += ["-include", path.resolve(), main, "-o", output := Path(folder, "main.ptx")]
        finished = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if finished.returncode:
            raise _failure(path, finished.stdout + finished.stderr)
        ptx = output.read_text(encoding="utf-8", errors="replace")
    if not (found := re.search(rf"^.*\b{_ENTRY} = ([\w$]+);", ptx, re.MULTILINE)):
        return CudaKernel(ptx, kernel)
    return CudaKernel(ptx.replace(found[0], ""), found[1])
