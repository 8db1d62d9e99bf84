"""From PTX to a cubin, with `ptxas`. nvJitLink is no substitute: it drops `setmaxnreg`."""

import functools
import re
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tilewright.runtime.storage import cache, relocation, toolchain
from tilewright_dialect.errors import HOW_TO_REPORT, CompileError, SourceLine

# ptxas only remarks on these, but each makes a kernel several times slower than it was written to be.
# Each has a number for every cause, so they are known by their words.
_SLOWING_NOTE = re.compile(r"^.*(?:instructions are serialized|'setmaxnreg' ignored|is injected in).*$", re.MULTILINE)
# These the author can mend. For the rest, a slow kernel is better than none.
_IS_REFUSED = re.compile(r"insufficient register|C7510|'setmaxnreg' ignored")
_SHORT_OF_REGISTERS = re.compile(r"Register allocation failed|Insufficient registers")
_FEWER_REGISTERS = "use smaller tiles, or more warps for the role that holds the accumulator"
# A kernel that prints or asserts calls one, and is expected to be slow.
_DRIVER_FUNCTION = re.compile(r"^\.extern \.func", re.MULTILINE)


@dataclass(frozen=True)
class Assembly:
    cubin: bytes
    registers: int  # per thread, at launch
    spill_bytes: int  # stored to local memory for want of registers
    slowdown: str = ""  # why ptxas has serialised its `wgmma`


def _largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def assemble(
    ptx: str, architecture: str, where: SourceLine, fall_back: Callable[[], str | None] = lambda: None
) -> Assembly:
    """`where` is the kernel's line, for errors. If `ptxas` refuses or slows `ptx`, `fall_back` may give another."""
    ptx = relocation.without_folders(ptx)  # so that a cubin is the same wherever its source lies
    run = functools.partial(_run_ptxas, ptx, architecture, where)
    try:
        assembly = cache.cached("cubin", Assembly, toolchain.ptxas_identity, (ptx, architecture), run)
    except CompileError:
        if not (plainer := fall_back()):
            raise
        return assemble(plainer, architecture, where)
    if assembly.slowdown and (plainer := fall_back()):
        return assemble(plainer, architecture, where)
    if assembly.slowdown:
        text = (
            f"this kernel is right but slow, through no fault of its own; please report it. ptxas: {assembly.slowdown}"
        )
        warnings.warn_explicit(text, RuntimeWarning, where.file, where.line)
    return assembly


def _run_ptxas(ptx: str, architecture: str, where: SourceLine) -> Assembly:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as directory:
        Path(directory, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [toolchain.ptxas_path(), f"--gpu-name={architecture}", "--verbose", "-lineinfo", "kernel.ptx"]
        command += ["-o", "kernel.cubin"]
        finished = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", errors="replace")
        log = finished.stdout + finished.stderr
        if finished.returncode:
            problems = [line for line in log.splitlines() if not line.startswith("ptxas info")]
            raise CompileError(
                f"ptxas cannot assemble this kernel for {architecture}",
                "; ".join(problems[:3]) or f"it ended with status {finished.returncode}",
                "use smaller tiles or other warps" if _SHORT_OF_REGISTERS.search(log) else HOW_TO_REPORT,
                where,
            )
        notes = [] if _DRIVER_FUNCTION.search(ptx) else _SLOWING_NOTE.findall(log)
        notes = [note.partition(":")[2].strip() for note in notes]
        if refused := next(filter(_IS_REFUSED.search, notes), None):
            raise CompileError(
                "ptxas would give up this kernel's asynchronous MMAs or its split of registers",
                refused,
                _FEWER_REGISTERS,
                where,
            )
        cubin = Path(directory, "kernel.cubin").read_bytes()
    registers, spills = _largest(r"Used (\d+) registers", log), _largest(r"(\d+) bytes spill stores", log)
    return Assembly(cubin, registers, spills, slowdown=notes[0] if notes else "")
