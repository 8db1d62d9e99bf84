"""Bulk copies through a tensor map (TMA)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tilewright.sim.batch import Array, Shared, agreed
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.memory import im2col
from tilewright.sim.instructions.memory.atomics import FLOAT_REDUCTIONS, REDUCTIONS
from tilewright.sim.instructions.memory.map_editing import read_map
from tilewright.sim.instructions.memory.transfers import BULK_SPACES, ON_MBARRIER, Region, Transfer
from tilewright.sim.instructions.mma.descriptors import swizzled
from tilewright.sim.instructions.sync.mbarriers import place_of
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.addressing import locate, peer, receivers
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.state import Block, Step, Warpgroup
from tilewright.sim.machine.tensor_map import (
    ELEMENT_TYPES,
    ENCODING,
    MAP_BYTES,
    PACKED_NIBBLES,
    PADDED_NIBBLES,
    SWIZZLES,
    limit_broken,
)
from tilewright.sim.ptx.scalars import DTYPES, FLOATS
from tilewright.sim.ptx.syntax import Address
from tilewright.sim.report import Site, refusal

_NAN_FILL = np.array([0xF7, 0x7F], np.uint8)  # every 16 bits of a filled element, whatever its type


@dataclass(frozen=True, eq=False)
class _Map(Shared):
    """A decoded map. Axes run innermost first, and `strides` starts at the second."""

    address: int
    kind: str
    shape: list[int]
    strides: list[int]
    box: list[int]
    steps: list[int]
    swizzle: int
    atom: int
    fills_nan: bool
    per_element: int  # the map's own elements in one of `kind`: 2 for 4-bit types
    chunk_bytes: int  # how much of each 16 bytes of shared memory is data
    bounds: list[range]  # in im2col mode only: the bounding box on each spatial axis


@lru_cache(maxsize=256)
def _decode(raw: bytes, line: int) -> _Map | str:
    """The map that these bytes hold, or what is wrong with them."""
    fields = np.frombuffer(raw, ENCODING)[0]
    rank, address = int(fields["rank"]) + 1, int(fields["global_address"])
    if not address:
        return "it was passed as None, or never filled in"
    if rank > 5 or fields["elemtype"] >= len(ELEMENT_TYPES) or fields["swizzle_mode"] >= len(SWIZZLES):
        return "its bytes are not a tensor map of a supported type"
    if fields["interleave_layout"] or fields["swizzle_atomicity"] > 1:
        raise refusal(
            line, "the tensor map is interleaved or has swizzle atoms above 32 bytes", "use a plain tiled map"
        )
    shape, box, steps = (fields[name][:rank].tolist() for name in ("global_dim", "box_dim", "element_stride"))
    kind, swizzle = ELEMENT_TYPES[fields["elemtype"]], SWIZZLES[fields["swizzle_mode"]]
    strides, atom = fields["global_stride"][: rank - 1].tolist(), 16 << int(fields["swizzle_atomicity"])
    per_element = 2 if fields["elemtype"] in (PACKED_NIBBLES, PADDED_NIBBLES) else 1
    shape[0], box[0] = shape[0] // per_element, box[0] // per_element
    chunk_bytes = 8 if fields["elemtype"] == PADDED_NIBBLES else 16
    bounds, sides = [], box
    if fields["is_im2col"]:
        spatial = zip(*fields["corners"].tolist(), shape[1:-1], steps[1:-1], strict=False)
        bounds, sides = [range(low, extent + high, step or 1) for low, high, extent, step in spatial], box[:1]
        if not (bounds and all(bounds) and 1 <= box[1] <= 1024):
            return "an im2col map needs 3 to 5 axes, a bounding box that is not empty, and 1 to 1024 pixels"
    problem = limit_broken(
        address, DTYPES[kind].itemsize, shape[::-1], strides[::-1], sides[::-1], steps[::-1], swizzle
    )
    return problem or _Map(
        address,
        kind,
        shape,
        strides,
        box,
        steps,
        swizzle,
        atom,
        bool(fields["fill_mode"]),
        per_element,
        chunk_bytes,
        bounds,
    )


@lru_cache(maxsize=1024)
def _chunks(offset: int, rows: int, row_bytes: int, swizzle: int, atom: int) -> Array:
    """Where each 16 bytes of a box lie in shared memory. A swizzled row takes the whole width, even if narrower."""
    plain = offset + (swizzle or row_bytes) * np.arange(rows)[:, None] + np.arange(0, row_bytes, 16)
    return swizzled(plain.ravel(), swizzle, atom)


class _Clipping(Shared):
    """The part of a box that lies inside its tensor. Boxes that overhang the edges alike share one."""

    def __init__(
        self, tensor: _Map, overhangs: tuple[int, ...], by_rows: bool, stores: bool, pixels: Array | None = None
    ) -> None:
        """`overhangs` has how far the box starts before the tensor on each axis, then how far it ends after.

        In im2col mode that is only the channel axis, and `pixels` has the other coordinates of each row.
        """
        size, half = DTYPES[tensor.kind].itemsize, len(overhangs) // 2
        before, after = overhangs[:half], overhangs[half:]
        offsets: Array = np.zeros(1, np.int64)
        inside: Array = np.ones(1, np.bool_)
        if by_rows:
            offsets, inside = np.zeros(4, np.int64), np.add(before[1:], after[1:]) == 0
        elif pixels is not None:
            offsets, inside = pixels @ tensor.strides, np.all((pixels >= 0) & (pixels < tensor.shape[1:]), axis=1)
        for axis, stride in () if by_rows or tensor.bounds else enumerate(tensor.strides, 1):
            index = np.arange(0, tensor.box[axis], tensor.steps[axis])
            offsets = (index[:, None] * stride + offsets).ravel()
            inside = (((index >= before[axis]) & (index < tensor.box[axis] - after[axis]))[:, None] & inside).ravel()
        # A store clips whole 16-byte chunks, so it overruns a row that ends inside one (measured on Hopper).
        low, high = before[0] * size, (tensor.box[0] - after[0]) * size
        overrun = -high % 16 if stores else 0
        self.shape, self.overruns = (len(offsets), tensor.box[0] * size), overrun > 0
        self.rows, self.columns = np.flatnonzero(inside), slice(low, high + overrun)
        self.offsets, self.size = offsets[inside] + low, high + overrun - low
        self.is_whole = not any(overhangs) and bool(inside.all())


_clipping = lru_cache(maxsize=1024)(_Clipping)


class _Box:
    """One copy's box: its rows in global memory, clipped to the tensor."""

    def __init__(
        self,
        group: Warpgroup,
        site: Site,
        lane: Lanes,
        raw: Array,
        at: Array,
        shifts: list[int],
        by_rows: bool,
        stores: bool,
    ) -> None:
        """`raw` is the map and `at` the coordinates, innermost first. Each may have a row for each cluster.

        Only im2col mode has `shifts`.
        """
        addresses = raw.view(ENCODING)["global_address"].view(np.int64)
        if raw.ndim > 1:  # the maps may differ only in where they start in one buffer
            buffers = group.cluster.launch.memory.windows_of(addresses)
            agreed(np.hstack([raw[:, addresses.itemsize :], addresses % 16, buffers]))
        tensor = _decode(raw.reshape(-1, MAP_BYTES)[0].tobytes(), site.line)
        if isinstance(tensor, str):
            problem, _, remedy = f"its tensor map cannot be used: {tensor}".partition("; ")
            group.fault("invalid", site, problem, remedy or "pass a valid map", lane.first)
        suits_mode = len(tensor.bounds) == len(shifts) and not (by_rows and tensor.box[1] != 1)
        if len(tensor.shape) != (2 if by_rows else at.shape[-1]) or not suits_mode:
            problem = f"the tensor map's box {tuple(tensor.box[::-1])} does not suit this instruction's rank or mode"
            group.fault("invalid", site, problem, "match the ranks, and a gather takes a box of one row", lane.first)
        self.tensor, size = tensor, DTYPES[tensor.kind].itemsize
        at[..., 0] //= tensor.per_element
        pixels = None
        if tensor.bounds:
            start, at = agreed(at[..., 1:]).tolist(), at[..., :1]
            if not all(bound.start <= x < bound.stop for x, bound in zip(start, tensor.bounds, strict=False)):
                problem = f"its first pixel {tuple(start[::-1])} lies outside the map's bounding box"
                group.fault("invalid", site, problem, "start inside it, and reach further by the offsets", lane.first)
            pixels = im2col.pixels(start, tensor.box[1], tensor.bounds, shifts)
        axes = [0, 1, 1, 1, 1] if by_rows else slice(at.shape[-1])
        box, shape = np.array(tensor.box)[axes], np.array(tensor.shape)[axes]
        overhangs = np.maximum(np.minimum([-at, at + box - shape], box), 0)
        *edges, excess = agreed(np.concatenate([*overhangs, at[..., :1] * size % 16], axis=-1)).tolist()
        if excess:
            first = int(at.flat[0])
            problem = f"its innermost coordinate is {first}, or {first * size} bytes, not a multiple of 16"
            group.fault("alignment", site, problem, "start the box on a multiple, or use plain accesses", lane.first)
        settings = tensor, tuple(edges), by_rows, stores
        self.clipping = clipping = _clipping(*settings) if pixels is None else _Clipping(*settings, pixels)
        self.region: Region | None = None
        if clipping.size <= 0 or not len(clipping.rows):
            return
        buffer, origin = locate(group, site, "global", tensor.address, lane)
        if by_rows:
            corners = at[..., :1] * size + at[..., 1 + clipping.rows] * tensor.strides[0]
        else:
            corners = (at @ [size, *tensor.strides][: at.shape[-1]])[..., None]
        starts = np.ascontiguousarray(corners + (addresses - origin) + clipping.offsets)
        self.region = Region(buffer, starts, clipping.size)
        if clipping.overruns and isinstance(buffer, Buffer) and buffer.outside(starts, clipping.size, True) is not None:
            problem = f"the tensor's rows have {tensor.shape[0] * size} bytes, and a store overwrites what "
            problem += "follows them up to a multiple of 16"
            group.fault("bounds", site, problem, "pad the rows, or store the edge another way", lane.first)

    def in_shared(self, block: Block, offset: int) -> Region:
        (rows, row_bytes), tensor = self.clipping.shape, self.tensor
        chunks = _chunks(offset, rows, row_bytes * 16 // tensor.chunk_bytes, tensor.swizzle, tensor.atom)
        return Region(block.shared, chunks, tensor.chunk_bytes)

    def fetch(self) -> Array:
        clipping, inside = self.clipping, self.region.read() if self.region else None
        if inside is not None and clipping.is_whole:
            return inside
        rows = np.zeros((*(() if inside is None else inside.shape[:-2]), *clipping.shape), np.uint8)
        if self.tensor.fills_nan:
            rows[:] = np.resize(_NAN_FILL, clipping.shape[1])
        if inside is not None:
            rows[..., clipping.rows, clipping.columns] = inside
        return rows

    def clip(self, chunks: Array) -> Array:
        rows = chunks.reshape(*chunks.shape[:-2], *self.clipping.shape)
        return rows if self.clipping.is_whole else rows[..., self.clipping.rows, self.clipping.columns]


@instruction("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def _copy(ins: Decoder) -> Step:
    ins.need_target(90)
    rank, site = int(ins.need_match(r"([1-5])d", "a rank from .1d to .5d")[1]), ins.site
    to_name, from_name = ins.need(*BULK_SPACES), ins.need(*BULK_SPACES)
    loads = to_name != "global"
    mode = ins.take("tile", *(("tile::gather4", "im2col") if loads else ("tile::scatter4",)))
    by_rows, has_shifts = mode in ("tile::gather4", "tile::scatter4"), mode == "im2col"
    ins.need(ON_MBARRIER if loads else "bulk_group")
    multicasts, is_paired = ins.flag("multicast::cluster"), ins.take("cta_group::1", "cta_group::2") == "cta_group::2"
    operation = ins.need(*REDUCTIONS) if "reduce" in ins.name and not loads else None
    operands = ins.expect(2 + loads + has_shifts + multicasts + ins.skip_cache_hints())
    tile, tensor = operands[:2] if loads else operands[1::-1]
    if not isinstance(tensor, Address) or len(tensor.coordinates) != (5 if by_rows else rank):
        raise ins.error(f"expected [map, {{coordinates}}] with {5 if by_rows else rank} coordinates")
    read_tile, space = ins.address(tile, to_name if loads else from_name)
    map_pointer, map_space = ins.address(tensor, None, may_vary=True)
    readers = [read_tile, ins.address(operands[2], to_name)[0] if loads else ins.read(0, "u32")]
    readers.append(ins.read(operands[3 + has_shifts] if multicasts else 0, "u16"))
    coordinates = [ins.read_each(coordinate, "s32") for coordinate in tensor.coordinates]
    shifts = [ins.read(shift, "u16") for shift in ins.items(operands[3], rank - 2)] if has_shifts else []

    def box_of(group: Warpgroup, lane: Lanes) -> _Box:
        values = [read(group)[..., lane.first] for read in coordinates]
        at = np.empty((*max((value.shape for value in values), key=len), len(values)), np.int64)
        for axis, value in enumerate(values):
            at[..., axis] = value
        if not loads and agreed(at.min(axis=-1, keepdims=True) < 0)[0]:
            problem = f"a store cannot start at the negative coordinates {tuple(at.flat[: len(values)].tolist())}"
            group.fault("bounds", site, problem, "store that edge with plain accesses", lane.first)
        raw = read_map(group, site, lane, map_pointer(group) + group.cluster.launch.global_offset(map_space))
        return _Box(group, site, lane, raw, at, [int(read(group)[lane.first]) for read in shifts], by_rows, not loads)

    def issue(group: Warpgroup, lane: Lanes, box: _Box, address: int, signal: int, mask: int) -> None:
        block, offset = place_of(group, site, space, address, lane)
        if offset % 128:
            problem = f"{block.shared.place(offset)} is not aligned to 128 bytes"
            group.fault("alignment", site, problem, "declare the tile with .align 128", lane.first)
        if not loads:
            if operation and box.tensor.kind in FLOATS and operation not in FLOAT_REDUCTIONS:
                problem = f".{operation} does not apply to .{box.tensor.kind}"
                group.fault("invalid", site, problem, "use .add, .min or .max", lane.first)
            transfer = Transfer(group, site, lane, (operation, box.tensor.kind) if operation else None)
            return transfer.to_global(box.in_shared(block, offset), box.clip, box.region)
        owner, barrier = place_of(group, site, "shared::cluster" if is_paired else space, signal, lane)
        if owner is not block and not (is_paired and (multicasts or owner.rank == block.rank ^ 1)):
            problem = "its mbarrier is not in the block that receives the data"
            group.fault("invalid", site, problem, "map the mbarrier's address to that block too", lane.first)
        deliveries = []
        for each in receivers(group, site, lane, block, mask if multicasts else None):
            signalled = peer(group, site, each.rank & ~1 | owner.rank & 1, lane) if is_paired else each
            deliveries.append((box.in_shared(each, offset), signalled, barrier))
        return Transfer(group, site, lane).to_shared(box.region, box.fetch, deliveries)

    def step(group: Warpgroup) -> None:
        columns = [read(group) for read in readers]
        boxes = {lane: box_of(group, lane) for lane in group.lanes.singles()}  # a batch forks before any is issued
        for lane, box in boxes.items():
            issue(group, lane, box, *(int(column[lane.first]) for column in columns))

    return step
