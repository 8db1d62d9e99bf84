"""`tw.simulate`: launches that run on the CPU."""

import math
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from tilewright.runtime.arrays.arguments import Array, Scalar
from tilewright.runtime.arrays.dtypes import numpy_dtype
from tilewright.runtime.imports import when_imported
from tilewright.runtime.launch import abi
from tilewright.runtime.options import Triple, checked_target
from tilewright_dialect.targets import TARGETS
from tilewright_lowering.interface import Compiled

if TYPE_CHECKING:
    from tilewright.sim import Report

DEFAULT_TARGET = TARGETS["sm_90a"]
RESIDENT_CLUSTERS = 2  # few, so that the blocks of a persistent kernel each run several tiles
_ELEMENTS_PER_CLUSTER = 1 << 16  # of the largest array
_MOST_CLUSTERS = 132


def resident_clusters(arrays: Iterable[Array]) -> int:
    """The simulated GPU grows with the problem, since the simulator is quickest when many blocks run together."""
    largest = max((sum(math.prod(part.shape) for part in array.parts) for array in arrays), default=0)
    return min(max(largest // _ELEMENTS_PER_CLUSTER // 2 * 2, RESIDENT_CLUSTERS), _MOST_CLUSTERS)


class HazardError(Exception):
    """The simulator found a race, a deadlock or another hazard. `report` has them all."""

    def __init__(self, kernel: str, report: "Report") -> None:
        super().__init__(kernel, report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.args[0]} is not safe to run\n\n" + "\n\n".join(map(str, self.report.hazards))


class Simulation:
    """While it is entered, this thread's launches run on the CPU. `reports` gains an item for each."""

    def __init__(self, target: str | None, seed: int, *, sm_count: int | None = None, **run_options: Any) -> None:
        """`run_options` go to `sim.run`."""
        self._run_options = run_options
        self.target = checked_target(target) or DEFAULT_TARGET
        if not hasattr(seed, "__index__"):
            raise TypeError(f"seed={seed!r} is not an integer; pass one")
        self.seed = operator.index(seed)
        if sm_count is not None and (type(sm_count) is not int or sm_count < 1):
            raise ValueError(f"sm_count={sm_count!r} is no number of SMs; pass a positive integer")
        self.sm_count = sm_count  # that the library plans for; None: a number that suits each problem
        self.key: Hashable = (
            type(self).__name__,
            self.target.name,
            sm_count,
        )  # all that the library's choices may depend on
        self.reports: list[Report] = []
        self._entries: list[ExitStack] = []

    def __enter__(self) -> Self:
        ever_entered[:] = [True]
        with ExitStack() as entry:
            entry.callback(_active.reset, _active.set(self))
            adapters = entry.enter_context(ExitStack())
            entry.enter_context(when_imported("triton", lambda: adapters.enter_context(_triton_adapter())))
            self._entries.append(entry.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entries.pop().close()

    def launch(
        self, name: str, compiled: Compiled, grid: Triple, arguments: Sequence[Array | Scalar], is_persistent: bool
    ) -> None:
        """A persistent launch was given no grid, so a GPU would choose its extent along x."""
        from tilewright import sim

        if is_persistent:
            clusters = resident_clusters(each for each in arguments if isinstance(each, Array))
            grid = (compiled.cluster[0] * clusters, *grid[1:])

        def tensor_map(request: abi.MapRequest, address: int) -> sim.TensorMap:
            array = request.array._replace(address=address)
            return sim.TensorMap(array.as_numpy().view(numpy_dtype(array.dtype_name)), request.box, request.swizzle)

        def pointer(array: Array) -> object:
            return abi.pointer_bytes(array) if array.members else array.as_numpy()

        lists = {
            parameter.name: each.parts
            for parameter, each in zip(compiled.parameters, arguments, strict=True)
            if isinstance(each, Array) and each.members
        }
        listed = {f"'{key}[{n}]'": each.as_numpy() for key, parts in lists.items() for n, each in enumerate(parts)}
        self.run(
            name,
            compiled.ptx,
            grid=grid,
            block=compiled.threads,
            args=abi.entry_arguments(compiled, arguments, tensor_map, pointer),
            shared=compiled.shared_bytes,
            cluster=compiled.cluster,
            kernel=compiled.entry,
            names=abi.entry_names(compiled),
            persistent=is_persistent,
            reachable=listed or None,
        )

    def run(self, name: str, ptx: str, **launch: Any) -> None:
        """Runs any compiler's PTX. `launch` has the keywords of `sim.run`."""
        from tilewright import sim

        report = sim.run(ptx, seed=self.seed, **launch, **self._run_options)
        self.reports.append(report)
        if report.hazards:
            raise HazardError(name, report)


def _triton_adapter() -> AbstractContextManager[None]:
    from tilewright.integrations import triton

    return triton.simulated()


class DryRun(Simulation):
    """While it is entered, this thread's launches run nothing. Each says which code it would have needed."""

    def run(self, name: str, ptx: str, **launch: Any) -> None:
        """Another compiler's kernel is no part of a bundle."""

    def launched(self, kernel: Any, grid: Any, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        kernel._rehearse(self, args, kwargs)

    def record(self, variant: Any, translation: Any) -> None:
        raise NotImplementedError


def dry_run() -> DryRun | None:
    return running if isinstance(running := active(), DryRun) else None


_active: ContextVar[Simulation | None] = ContextVar("tilewright.simulation", default=None)
active = _active.get
ever_entered: list[bool] = []  # while it is empty, a launch's fast path need not ask `active`


def simulate(
    target: str | None = None, seed: int = 0, *, count_traffic: bool = False, sm_count: int | None = None
) -> Simulation:
    """`with tw.simulate():` runs the PTX of each launch on the CPU, and raises `HazardError` on any hazard.

    Arguments are NumPy arrays or CPU tensors. `target`, by default sm_90a, serves the kernels that name none of their
    own, and Triton's. `seed` picks the schedule. `count_traffic` fills each report's `traffic`. With `sm_count`, the
    library chooses its kernels as on a GPU of that many SMs.
    """
    return Simulation(target, seed, count_traffic=count_traffic, sm_count=sm_count)
