"""From PTX to a cubin, with `ptxas`. nvJitLink is no substitute: it drops `setmaxnreg`."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tilewright_dialect.errors import CompileError, SourceLine

# ptxas only remarks on these, but each makes a kernel several times slower than it was written to be.
_RUINOUS_NOTE = re.compile(r"^.*\bC75(?:04|08|10|17|19)\b.*$", re.MULTILINE)


@dataclass(frozen=True)
class Assembly:
    cubin: bytes
    registers: int  # per thread, at launch
    spill_bytes: int  # stored to local memory for want of registers


def _ptxas() -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    if (path := find_nvidia_binary_utility("ptxas")) is None:
        path = shutil.which("ptxas")
    if path is None:
        raise RuntimeError(
            "ptxas was not found; run `pip install nvidia-cuda-nvcc`, or put a CUDA 13 toolkit on the PATH"
        )
    return path


def _largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def assemble(ptx: str, architecture: str, where: SourceLine, may_be_slow: bool = False) -> Assembly:
    """`where` is the kernel's line, for errors."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as directory:
        Path(directory, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [_ptxas(), f"--gpu-name={architecture}", "--verbose", "-lineinfo", "kernel.ptx", "-o", "kernel.cubin"]
        finished = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", errors="replace")
        log = finished.stdout + finished.stderr
        if finished.returncode:
            problems = [line for line in log.splitlines() if not line.startswith("ptxas info")]
            raise CompileError(
                f"ptxas cannot assemble this kernel for {architecture}",
                "; ".join(problems[:3]) or f"it ended with status {finished.returncode}",
                "if it is short of registers, use smaller tiles or other warps; otherwise report this kernel",
                where,
            )
        if not may_be_slow and (note := _RUINOUS_NOTE.search(log)):
            raise CompileError(
                "ptxas would give up this kernel's asynchronous products or its split of registers",
                note.group().partition(":")[2].strip(),
                "use smaller tiles, or more warps for the role that holds the accumulator",
                where,
            )
        cubin = Path(directory, "kernel.cubin").read_bytes()
    return Assembly(cubin, _largest(r"Used (\d+) registers", log), _largest(r"(\d+) bytes spill stores", log))
