"""The keys under which tuned choices are stored. Unlike those of code, they outlast a change of the compiler."""

from collections.abc import Sequence

from tilewright.runtime.storage import relocation, store
from tilewright_lowering.interface import Options

Code = tuple[str, Options] | None  # a configuration's IR and options; None if the front end refused it

_HOPPER = "FP8|TMA|MULTICAST|CLUSTERS|STMATRIX|SETMAXNREG|DEPENDENT_LAUNCH|BF16_ATOMICS"
_TARGETS_IN_FIRST_KEYS = {
    **dict.fromkeys(("sm_80", "sm_86", "sm_87"), ("sm_80", (8, 0), 166912, "NONE: 0")),
    "sm_89": ("sm_89", (8, 9), 101376, "FP8: 1"),
    "sm_90a": ("sm_90a", (9, 0), 232448, f"{_HOPPER}|WGMMA: 511"),
    "sm_100a": ("sm_100a", (10, 0), 232448, f"{_HOPPER}|BULK_FILL|TENSOR_MEMORY|PACKED_FLOAT32: 3839"),
    "sm_120a": ("sm_120a", (12, 0), 101376, f"{_HOPPER.replace('|MULTICAST', '')}|BULK_FILL: 763"),
}


def key(problem: Sequence[object], codes: Sequence[Code], numbers: object) -> str:
    """It holds no folder's name, and of a target only its name."""
    portable = [
        code and (relocation.split_files(code[0])[0], code[1].target.name, code[1].wait_timeout) for code in codes
    ]
    return store.key(*problem, portable, numbers)


def first_key(problem: Sequence[object], codes: Sequence[Code], numbers: object) -> str:
    """Where the first release put the same choice, which is read from there and stored again under `key`."""
    return store.key(*problem, [code and (code[0], _AsFirstPrinted(code[1])) for code in codes], numbers)


class _AsFirstPrinted:
    def __init__(self, options: Options) -> None:
        self._options = options

    def __repr__(self) -> str:
        if (row := _TARGETS_IN_FIRST_KEYS.get(self._options.target.name)) is None:
            return self._options.target.name
        target = "Target(name={!r}, capability={}, ptx_version=87, shared_bytes={}, features=<Feature.{}>)".format(*row)
        return f"Options(target={target}, check_hints=False, wait_timeout={self._options.wait_timeout})"
