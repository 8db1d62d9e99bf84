"""Checks a launch as the driver would, and lays out its arguments."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.hazards.footprints import Footprints
from tilewright.sim.hazards.grid_races import History
from tilewright.sim.hazards.releases import Releases
from tilewright.sim.lanes import WARP, WIDTH
from tilewright.sim.machine.executable import Executable
from tilewright.sim.machine.global_memory import Buffer, GlobalMemory
from tilewright.sim.machine.tensor_map import MAP_BYTES, TensorMap
from tilewright.sim.machine.windows import LOCAL_WINDOW, SHARED_WINDOW
from tilewright.sim.ptx.layout import RESERVED_SHARED, Symbol
from tilewright.sim.report import SimulationError, TooLargeError

Extents: TypeAlias = int | Sequence[int]
Triple: TypeAlias = tuple[int, int, int]

SM_COUNT = 132
MAX_THREADS = 1 << 24
LARGEST_BATCH = 256
_BATCH_BYTES = 1 << 27
_MOST_CANCELLED = 4  # by one cluster, so that others get a turn
_MAX_BLOCKS = 1 << 16
_MAX_CLUSTER = 16
_SHARED_LIMITS = {80: 166912, 86: 101376, 87: 166912, 89: 101376, 120: 101376, 121: 101376}
_LARGEST_SHARED = 232448
_SPACE_NAMES = {"param": "the kernel's parameters", "const": "constant memory", "global": "the module's variables"}


class Launch(Shared):
    """What all the clusters of one run share."""

    def __init__(
        self, program: Executable, grid: Extents, block: Extents, cluster: Extents, shared: int, seed: int
    ) -> None:
        self.program, self.seed = program, _integer("seed", seed)
        self.grid: Triple = _triple("grid", grid)
        self.block: Triple = _triple("block", block)
        self.cluster: Triple = self._cluster_shape(_triple("cluster", cluster))
        self.threads = math.prod(self.block)
        self.groups_per_block = -(-self.threads // WIDTH)
        self.blocks_per_cluster = math.prod(self.cluster)
        self.cluster_counts: tuple[int, ...] = tuple(g // c for g, c in zip(self.grid, self.cluster, strict=True))
        self.dynamic_shared: int = _integer("shared", shared)
        self._check_size()
        self.shared_extents: Array = program.layout.shared_extents(self.dynamic_shared)

        self.memory = GlobalMemory([])
        self.windows: dict[str, int] = {}  # where each state space starts among generic addresses
        self.resident_clusters = max(SM_COUNT * self._blocks_per_sm() // self.blocks_per_cluster, 1)
        self.batch_size = self._batch_size()
        self.most_cancelled = _MOST_CANCELLED

        self.footprints: dict[tuple[str, int], Footprints] = {}  # by on-chip space and block rank
        self.histories: dict[Buffer, History] = {}
        self.releases = Releases()
        self.revisits_memory = False  # some cluster's global accesses conflict with one another, ordered or not

    def spread_over(self, clusters: int) -> None:
        """Gives the grid this many clusters along x, all resident at once, and lets none take over another's work."""
        self.grid = (clusters * self.cluster[0], *self.grid[1:])
        self.cluster_counts = (clusters, *self.cluster_counts[1:])
        self.resident_clusters = max(self.resident_clusters, clusters)
        self.batch_size, self.most_cancelled = self._batch_size(), 0

    def block_index(self, cluster: int, rank: int) -> Triple:
        x, y, z = (int(index) for index in self.block_indices(np.asarray(cluster), rank))
        return x, y, z

    def block_indices(self, clusters: Array, rank: int) -> list[Array]:
        """The x, y and z of one block in each of some clusters."""
        outer = np.unravel_index(clusters, self.cluster_counts, order="F")
        inner = np.unravel_index(rank, self.cluster, order="F")
        return [o * size + i for o, size, i in zip(outer, self.cluster, inner, strict=True)]

    def global_offset(self, space: str | None) -> int:
        """What turns an address in `space` into a global one. Parameters and constants lie in global memory."""
        return self.windows[space] if space in ("param", "const") else 0

    def bind(
        self, args: Sequence[Any], names: Sequence[str] | None = None, reachable: Mapping[str, Array] | None = None
    ) -> None:
        """Maps the arrays into global memory and fills the parameter space."""
        parameters = self.program.parameters
        if not isinstance(args, list | tuple):
            raise SimulationError(f"args is a {type(args).__name__}; pass a list with one value per .param")
        if len(args) != len(parameters):
            wanted = ", ".join(_declaration(symbol) for symbol in parameters) or "none"
            kernel = self.program.kernel
            raise SimulationError(
                f"PTX line {kernel.line}: {kernel.name} takes {len(parameters)} arguments but got {len(args)}; "
                f"pass one for each of: {wanted}"
            )
        labels = [f"argument {name}" for name in (range(len(args)) if names is None else names)]
        if not len(set(labels)) == len(labels) == len(args):
            raise SimulationError(f"names is {names!r}; pass a different one for each of the {len(args)} arguments")
        given = zip(labels, (arg.array if isinstance(arg, TensorMap) else arg for arg in args), strict=True)
        arrays = [(name, array) for name, array in given if isinstance(array, np.ndarray)]
        arrays += (reachable or {}).items()
        if len(dict(arrays)) < len(arrays):
            raise SimulationError("an array in reachable has the name of an argument; give it another")
        for name, array in arrays:
            if array.dtype.hasobject or not array.dtype.isnative:
                raise SimulationError(f"{name} has dtype {array.dtype}; pass numbers in the machine's byte order")
        images = {space: self.program.layout.image(space) for space in _SPACE_NAMES}
        fixed = {space: image.view() for space, image in images.items()}
        fixed["param"].flags.writeable = fixed["const"].flags.writeable = False
        staying = () if reachable is None else {name for name, array in arrays if array.size}
        self.memory = GlobalMemory(
            [*arrays, *((_SPACE_NAMES[space], image) for space, image in fixed.items())], staying
        )
        self.histories = {buffer: History(buffer, self) for buffer in self.memory.buffers.values()}
        self.windows = {space: self.memory.addresses[name] for space, name in _SPACE_NAMES.items()}
        self.windows |= {"shared": SHARED_WINDOW, "local": LOCAL_WINDOW}
        self.parameters: Array = images["param"]
        for position, (symbol, arg) in enumerate(zip(parameters, args, strict=True)):
            raw = argument_bytes(position, symbol, arg, self.memory.addresses.get(labels[position], 0))
            self.parameters[symbol.offset : symbol.offset + symbol.size] = np.frombuffer(raw, np.uint8)

    def _blocks_per_sm(self) -> int:
        """The most that threads and shared memory allow. Registers may allow fewer, which only `ptxas` knows."""
        shared = _SHARED_LIMITS.get(self.program.sm, _LARGEST_SHARED) + RESERVED_SHARED
        return max(min(32, 2048 // (-(-self.threads // WARP) * WARP), shared // len(self.shared_extents)), 1)

    def _batch_size(self) -> int:
        """Equal batches, as large as their registers and on-chip memories allow."""
        program, count = self.program, math.prod(self.cluster_counts)
        if not program.is_batchable:
            return 1
        registers = min(4 * min(len(program.initial_registers), 255) * self.groups_per_block * WIDTH, 1 << 18)
        memories = len(self.shared_extents) + program.frame_size * self.threads + (program.uses_tensor_memory << 18)
        largest = max(min(LARGEST_BATCH, _BATCH_BYTES // ((registers + memories) * self.blocks_per_cluster)), 1)
        return -(-count // -(-count // largest))

    def _cluster_shape(self, asked: Triple) -> Triple:
        directives = self.program.kernel.directives
        if "reqnctapercluster" in directives:
            required = _triple(".reqnctapercluster", directives["reqnctapercluster"])
            if asked not in (required, (1, 1, 1)):
                raise SimulationError(f"cluster is {asked} but the kernel requires {required}; leave it out")
            asked = required
        limit = min([_MAX_CLUSTER, *directives.get("maxclusterrank", ())])
        if math.prod(asked) > limit:
            raise SimulationError(f"cluster {asked} has more than {limit} blocks; make it smaller")
        if "blocksareclusters" in directives:
            self.grid = _triple("grid", [g * c for g, c in zip(self.grid, asked, strict=True)])
        if any(g % c for g, c in zip(self.grid, asked, strict=True)):
            raise SimulationError(f"grid {self.grid} is not a whole number of {asked} clusters; round it up")
        return asked

    def _check_size(self) -> None:
        program, directives = self.program, self.program.kernel.directives
        if "reqntid" in directives and self.block != (required := _triple(".reqntid", directives["reqntid"])):
            raise SimulationError(f"block is {self.block} but the kernel has .reqntid {required}; launch it with that")
        if self.threads > (limit := min(1024, math.prod(directives.get("maxntid") or [1024]))):
            raise SimulationError(f"block {self.block} has {self.threads} threads; use at most {limit}")
        blocks = math.prod(self.grid)
        if blocks > _MAX_BLOCKS or blocks * self.threads > MAX_THREADS:
            raise TooLargeError(
                f"grid {self.grid} has {blocks} blocks of {self.threads} threads, over the simulator's limit of "
                f"{_MAX_BLOCKS} blocks and {MAX_THREADS} threads; shrink the problem: a few tiles show the same hazards"
            )
        static = program.layout.sizes["shared"] - RESERVED_SHARED
        limit = _SHARED_LIMITS.get(program.sm, _LARGEST_SHARED)
        if not 0 <= self.dynamic_shared <= limit - static:
            raise SimulationError(
                f"shared is {self.dynamic_shared} bytes beside {static} static ones, but a block on {program.target} "
                f"has {limit} in all; ask for between 0 and what is left"
            )


def argument_bytes(position: int, symbol: Symbol, arg: Any, address: int) -> bytes:
    """The value of one parameter, where an array or a tensor map's array lies at `address`."""
    variable, size = symbol.variable, symbol.size
    is_float = variable.type.startswith(("f", "bf"))
    raw, given = None, f"a {type(arg).__name__}"
    if isinstance(arg, TensorMap):
        raw = arg.encode(address)
    elif isinstance(arg, np.ndarray):
        raw, given = None if is_float else address.to_bytes(8, "little"), "an array"
    elif arg is None:
        raw, given = bytes(size) if size in (8, MAP_BYTES) else None, "None"
    elif isinstance(arg, np.generic | bytes):
        raw = arg if isinstance(arg, bytes) else arg.tobytes()
        given = f"a {len(raw)}-byte {type(arg).__name__}"
        if is_float and isinstance(arg, np.integer):
            raw = None
    elif isinstance(arg, int) and not is_float and not variable.is_array:
        fits = -(1 << 8 * size - 1) <= arg < 1 << 8 * size
        raw, given = (arg % (1 << 8 * size)).to_bytes(size, "little") if fits else None, str(arg)
    elif isinstance(arg, float) and variable.type in ("f32", "f64"):
        raw = np.dtype(f"f{size}").type(arg).tobytes()
    if raw is None or len(raw) != size:
        wanted = {8: "an array or an 8-byte scalar", MAP_BYTES: "a tensor map"}.get(size, f"a {size}-byte scalar")
        raise SimulationError(
            f"PTX line {variable.line}: argument {position} is {given}, but its parameter is {_declaration(symbol)}; "
            f"pass {f'a .{variable.type} scalar' if is_float else wanted}"
        )
    return raw


def _declaration(symbol: Symbol) -> str:
    variable = symbol.variable
    return f".{variable.type} {variable.name}" + (f" ({symbol.size} bytes)" if variable.is_array else "")


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise SimulationError(f"{name} is {value!r}; pass an integer") from None


def _triple(name: str, value: Extents) -> Triple:
    extents = [_integer(name, extent) for extent in (value if isinstance(value, list | tuple) else [value])]
    if not 1 <= len(extents) <= 3 or min(extents) < 1:
        raise SimulationError(f"{name} is {value!r}; pass one to three positive integers")
    x, y, z = (*extents, 1, 1)[:3]
    return x, y, z
