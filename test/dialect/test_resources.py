"""The budget, on its own and against what `tile-allocate` makes of the same requests."""

import re
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright_dialect import resources
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.resources import Budget, Lifetime, RegisterDemand, Request
from tilewright_dialect.targets import TARGETS

LIFETIMES = st.builds(
    lambda role, first, length: Lifetime(role, first, first + length),
    st.sampled_from([None, "producer", "consumer"]),
    st.integers(0, 6),
    st.integers(0, 3),
)
REQUESTS = st.builds(Request, st.integers(1, 5000), st.sampled_from([8, 128, 1024]), LIFETIMES)


@settings(max_examples=60)
@given(st.lists(REQUESTS, max_size=8))
def test_requests_are_aligned_and_overlap_only_in_turn(requests):
    budget = Budget(1 << 20, tuple(requests))
    placed = list(zip(budget.offsets, requests, strict=True))
    assert all(offset % each.alignment == 0 and offset + each.size <= budget.used for offset, each in placed)
    for (at, one), (other_at, other) in combinations(placed, 2):
        if at < other_at + other.size and other_at < at + one.size:
            a, b = one.lifetime, other.lifetime
            assert a.role == b.role is not None and (a.last < b.first or b.last < a.first)


def test_buffers_in_turn_take_the_room_of_the_largest():
    turns = [Request(size, 128, Lifetime("role", n, n)) for n, size in enumerate((1024, 4096, 512))]
    assert Budget(8192, tuple(turns), headroom=100).spare == 8192 - 4096 - 100


@tw.kernel
def ring_of(a, b, out, ROWS: tw.Const, STAGES: tw.Const):
    ring = tw.ring(STAGES, {"a": ((ROWS, 64), a.dtype), "b": ((64, 64), b.dtype), "scales": ((ROWS,), out.dtype)})
    with tw.role(warps=1), ring.put() as slot:
        tw.copy(a, (0, 0), slot.a)
        tw.copy(b, (0, 0), slot.b)
        tw.copy(out[0], (0,), slot.scales)
    with tw.role(warps=4), ring.take() as slot:
        scales = tw.load(slot.scales, (0,), (ROWS,))
        tw.store(out, (1, 0), tw.dot(slot.a, slot.b.T) * scales[:, None])


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "rows"), [("sm_89", 48), ("sm_90a", 64), ("sm_120a", 128)])
def test_the_deepest_ring_is_allocated_as_predicted_and_leaves_room_for_staging(name, rows):
    target, matrix = TARGETS[name], tw.spec((256, 64), tw.float16)
    slot = [*(SharedLayout.widest((count, 64), 2, 1) for count in (rows, 64)), SharedLayout((rows,), 4, 0)]
    stages = resources.most_stages(target, slot, 16, staging_warps=4)
    assert stages < 16
    built = ring_of.options(target=name).compile(matrix, matrix, tw.spec((256, 64), tw.float32), rows, stages)
    scheduled = built.ir("scheduled")
    staging = re.findall(r"per_warp.*memref<16x(\d+)xf32", scheduled)
    assert bool(staging) == (name != "sm_89")
    buffers = [resources.copies(SharedLayout.widest((16, int(columns)), 4, 1), 4) for columns in staging]
    assert built.shared_bytes == Budget.of_shared_memory(target, resources.ring(stages, slot) + buffers).used


@pytest.mark.parametrize(("tiles", "counts"), [(192, [232, 40]), (128, [216, 72])])
def test_a_loader_keeps_registers_for_comfort_only_if_the_tiles_leave_room(tiles, counts):
    assert resources.split_registers([RegisterDemand(8, tiles, False), RegisterDemand(4, 40, True)]) == counts


def test_registers_are_not_split_where_the_launch_gives_all_that_a_thread_can_use():
    assert resources.split_registers([RegisterDemand(4, 192, False), RegisterDemand(4, 40, True)]) is None


@pytest.mark.parametrize(("warps", "tiles", "counts"), [(12, 168, [160, 32]), (16, 64, [104, 40])])
def test_a_loader_goes_short_only_for_tiles_that_would_not_fit(warps, tiles, counts):
    assert resources.split_registers([RegisterDemand(warps, tiles, False), RegisterDemand(4, 40, True)]) == counts
