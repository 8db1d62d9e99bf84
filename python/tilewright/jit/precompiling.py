"""`tw.list_kernels` and `tw.precompile`: the variants that a workload needs, found by a dry run of its own code.

Whatever chooses a kernel therefore chooses it here too, and there is no second list to keep up.
"""

import contextlib
import copy
import operator
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from tilewright.jit.variants import Translation, Variant
from tilewright.runtime import devices
from tilewright.runtime.guards.fingerprints import Unportable
from tilewright.runtime.simulation import DryRun
from tilewright.runtime.storage import saved
from tilewright.runtime.storage.bundle import Bundle, Entry

if TYPE_CHECKING:
    from tilewright.jit.compiler import Lower, Source

T = TypeVar("T")
Workload = Callable[[int], object]

_MOST_JOBS = 16  # by default; each holds LLVM


@dataclass(eq=False)
class Needed:
    """A variant of a kernel, and the sizes at which the workload launches it."""

    description: str
    _key: tuple[str, str] = field(repr=False)
    _source: "Source" = field(repr=False)
    sizes: list[int] = field(default_factory=list, repr=False)


def _with_bar(items: Iterable[T], progress: bool, **options: object) -> Iterable[T]:
    from tqdm import tqdm  # which serving a bundle does without

    return tqdm(items, disable=not progress, **options)


class _Listing(DryRun):
    def __init__(self, target: str | None, sm_count: int | None) -> None:
        if target is None or sm_count is None:
            if (here := devices.present()) is None:
                raise ValueError(
                    "there is no GPU here to take them from; pass both the target and the number of SMs of the one "
                    "that will serve, as sm_90a and 132 for an H100 SXM"
                )
            target, sm_count = target or here.target.name, here.sm_count if sm_count is None else sm_count
        super().__init__(target, 0, sm_count=sm_count)
        self.needed: dict[tuple[str, str], Needed] = {}
        self._seen: dict[Translation, Needed] = {}
        self._size = 0

    def kernels_of(self, workload: Workload, sizes: Iterable[int], progress: bool) -> list[Needed]:
        if not callable(workload):
            raise TypeError(f"the workload is a {type(workload).__name__}; pass a function of one size")
        if not isinstance(sizes, Iterable):
            raise TypeError(f"sizes={sizes!r} is not a collection; pass one such as range(1, 16385)")
        with self:
            for self._size in _with_bar(sizes, progress, desc="listing kernels", unit="size", leave=False):
                try:
                    workload(self._size)
                except Exception as error:
                    error.add_note(f"That is in a dry run of the workload at size {self._size}.")
                    raise
        return list(self.needed.values())

    def record(self, variant: Variant, translation: Translation) -> None:
        if (needed := self._seen.get(translation)) is None:
            needed = self._seen[translation] = self._first_met(variant, translation)
        if needed.sizes[-1:] != [self._size]:
            needed.sizes.append(self._size)

    def _first_met(self, variant: Variant, translation: Translation) -> Needed:
        constants = translation.source.constants
        description = variant.describe(constants)
        try:
            key = variant.fingerprints(constants, variant.guards(constants))
        except Unportable as error:
            raise TypeError(f"{description} cannot be bundled: {error}; pass the tensor as an argument") from None
        needed = self.needed.setdefault(key, Needed(description, key, translation.source))
        if needed._source.text != translation.source.text:
            raise TypeError(
                f"{description} cannot be bundled: it has given two programs, and nothing that another process can "
                "see tells them apart; pass what differs as a tw.Const number or string"
            )
        return needed


def list_kernels(
    workload: Workload,
    sizes: Iterable[int],
    *,
    target: str | None = None,
    sm_count: int | None = None,
    progress: bool = True,
) -> list[Needed]:
    """Every variant that `workload(size)` launches for any of `sizes`, each with a `description` and its `sizes`.

    Nothing is launched, so the workload may use meta tensors. `target` and `sm_count` are by default this GPU's.
    """
    return _Listing(target, sm_count).kernels_of(workload, sizes, progress)


def precompile(
    workload: Workload,
    sizes: Iterable[int],
    *,
    target: str | None = None,
    sm_count: int | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Bundle:
    """Compiles what `tw.list_kernels` finds, in `jobs` processes. It needs no GPU."""
    jobs = min(len(os.sched_getaffinity(0)), _MOST_JOBS) if jobs is None else operator.index(jobs)
    if jobs < 1:
        raise ValueError(f"jobs={jobs} leaves nothing to compile with; pass 1 or more")
    listing = _Listing(target, sm_count)
    if not (needed := listing.kernels_of(workload, sizes, progress)):
        raise ValueError("the workload launches no kernel at these sizes; call the kernels or the library in it")
    distinct: dict[object, tuple[int, Needed]] = {}
    entries = []
    for each in needed:
        number, _ = distinct.setdefault((each._source.exact_text, each._source.options), (len(distinct), each))
        entries.append(Entry(each.description, *each._key, number))
    code = _compile_all([each for _, each in distinct.values()], min(jobs, len(distinct)), progress)
    return Bundle(listing.target.name, listing.sm_count or 0, entries, code)


def _compile_all(needed: list[Needed], jobs: int, progress: bool) -> list[bytes]:
    from tilewright.jit import compiler, workers  # which load MLIR

    def compiled(each: Needed, lower: "Lower | None") -> bytes:
        program = copy.copy(compiler.program_for(each._source, lower))
        program.checked = None  # a second build, for the simulator alone
        return saved.as_bytes(program, saved.positional(program))

    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        lower = stack.enter_context(workers.Workers()).lower if jobs > 1 else None
        futures = [pool.submit(compiled, each, lower) for each in needed]
        for future in _with_bar(as_completed(futures), progress, desc="compiling", total=len(futures), unit="kernel"):
            future.result()
    return [future.result() for future in futures]
