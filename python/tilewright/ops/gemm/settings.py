"""The process-wide switches of the GEMMs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.core.arguments import integer
from tilewright.runtime.devices import destination

DEFAULT_ALIGNMENT = 128
_ALIGNMENT_STEP = 16


class Settings(NamedTuple):
    sm_count: int = 0  # 0: all
    pdl: bool = False
    alignment: int = DEFAULT_ALIGNMENT
    is_batch_invariant: bool = True
    only_compiles: bool = False

    def launcher(self, kernel: tw.Kernel, grid: int | tuple[int, ...]) -> Callable[..., object]:
        return (lambda *args: kernel.compile(*args).cubin) if self.only_compiles else kernel[grid]


current = Settings()


def _change(**changes: Any) -> None:
    global current
    current = current._replace(**changes)


def set_num_sms(num_sms: int) -> None:
    """Lets the GEMMs use only so many SMs, to leave the others to communication. 0 means all."""
    if (count := integer("num_sms", num_sms, 0)) and count > (most := destination({}).sm_count):
        raise ValueError(f"num_sms={count} is more than the device has; choose from 1 to {most}, or 0 for all")
    _change(sm_count=count)


def get_num_sms() -> int:
    """How many SMs the GEMMs use on the current device."""
    return current.sm_count or destination({}).sm_count


def set_pdl(enable: bool) -> None:
    """Lets each GEMM start while the kernel before it in the stream is finishing, on GPUs that can."""
    _change(pdl=bool(enable))


def get_pdl() -> bool:
    """Whether a GEMM may start while the kernel before it is finishing."""
    return current.pdl


def set_batch_invariant(enable: bool) -> None:
    """Turned off, it lets a dense 16-bit GEMM split K as suits its M, so that a row's last bits may change with M."""
    _change(is_batch_invariant=bool(enable))


def get_batch_invariant() -> bool:
    """Whether K is split by N and K alone."""
    return current.is_batch_invariant


def set_compile_mode(mode: int) -> None:
    """In mode 1, a GEMM only compiles the kernels that it would launch, and leaves `d` as it is. Mode 0 runs them."""
    _change(only_compiles=bool(integer("mode", mode, 0, 1)))


def get_compile_mode() -> int:
    """1 if the GEMMs only compile, and else 0."""
    return int(current.only_compiles)


def set_mk_alignment_for_contiguous_layout(alignment: int) -> None:
    """Each group of a contiguous layout starts on a multiple of this."""
    if (count := integer("alignment", alignment, _ALIGNMENT_STEP)) % _ALIGNMENT_STEP:
        raise ValueError(f"alignment={count} is not supported; pass a multiple of {_ALIGNMENT_STEP}")
    _change(alignment=count)


def get_mk_alignment_for_contiguous_layout() -> int:
    """The multiple on which each group of a contiguous layout starts."""
    return current.alignment
