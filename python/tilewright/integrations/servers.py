"""The plugins of vLLM and SGLang. With `TILEWRIGHT_DEEP_GEMM=1`, the library runs the GEMMs that they ask of DeepGEMM.

Both servers load every installed plugin in each of their processes, so until it is turned on this imports nothing more.
"""

import functools
import importlib
import logging
import os
import sys
from collections.abc import Callable
from types import ModuleType

_SWITCH = "TILEWRIGHT_DEEP_GEMM"
_SETTINGS = ("num_sms", "pdl", "mk_alignment_for_contiguous_layout", "compile_mode")

_log = logging.getLogger(__name__)


def for_vllm() -> None:
    _stand_in("deep_gemm", "vllm.third_party.deep_gemm")


def for_sglang() -> None:
    _stand_in("deep_gemm")


def _stand_in(*names: str) -> None:
    """`names` are where the server looks for DeepGEMM, in order."""
    if (switch := os.environ.get(_SWITCH, "")) in ("", "0"):
        return
    if switch != "1":
        raise ValueError(f"{_SWITCH}={switch!r} is neither on nor off; set it to 1 or 0")
    from tilewright.compat import deep_gemm as ours

    theirs = next(filter(None, map(_imported, names)), None)
    if theirs is None:
        prefix = ours.__name__
        own = {name: module for name, module in sys.modules.copy().items() if name.startswith(prefix)}
        sys.modules.update({"deep_gemm" + name.removeprefix(prefix): module for name, module in own.items()})
    elif theirs is not ours:
        _take_over(theirs, ours)
    _log.warning("%s=1: Tilewright runs the GEMMs of DeepGEMM in process %d", _SWITCH, os.getpid())


def _imported(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except Exception as error:  # without a CUDA toolkit, DeepGEMM fails an assertion
        _log.info("%s cannot be imported: %r", name, error)
        return None


@functools.cache
def _take_over(theirs: ModuleType, ours: ModuleType) -> None:
    """DeepGEMM keeps all else, such as its attention kernels. Its module is changed, as the server may hold it."""
    for name in ours.__all__:
        if "gemm_" in name:
            setattr(theirs, name, _ours_first(name, getattr(ours, name), getattr(theirs, name, None)))
    if alignment := getattr(theirs, "get_mk_alignment_for_contiguous_layout", None):
        ours.set_mk_alignment_for_contiguous_layout(alignment())
    for setting in _SETTINGS:
        setters = [getattr(module, f"set_{setting}", None) for module in (theirs, ours)]
        setattr(theirs, f"set_{setting}", functools.partial(_set_each, list(filter(None, setters))))
        if not hasattr(theirs, f"get_{setting}"):
            setattr(theirs, f"get_{setting}", getattr(ours, f"get_{setting}"))


def _set_each(setters: list[Callable[[object], None]], value: object) -> None:
    for setter in setters:
        setter(value)


def _ours_first(name: str, ours: Callable[..., object], theirs: Callable[..., object] | None) -> Callable[..., object]:
    """The library refuses a call, such as one in FP4, before it writes anything."""
    if theirs is None:
        return ours
    is_reported = False

    @functools.wraps(ours)
    def gemm(*args: object, **kwargs: object) -> object:
        nonlocal is_reported
        try:
            return ours(*args, **kwargs)
        except (TypeError, ValueError) as refusal:
            if not is_reported:
                _log.warning("DeepGEMM runs the calls of %s that Tilewright refuses: %s", name, refusal)
                is_reported = True
        return theirs(*args, **kwargs)

    return gemm
