"""Every case. Importing a subject adds its cases."""

from benchmarks.kernels import attention, elementwise, gemms, losses, norms, sequences, tokens  # noqa: F401
from benchmarks.kernels.cases import CASES, Case


def matching(*patterns: str) -> list[Case]:
    """The cases whose names, such as `softmax/awkward`, hold one of the patterns; with none, all."""
    return [case for case in CASES if not patterns or any(pattern in case.name for pattern in patterns)]
