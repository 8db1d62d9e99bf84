"""Races between clusters, and between the tiles of a persistent grid."""

import numpy as np
import pytest
from sim_kernels import kinds, run, wait
from sim_snippets import FILL, ON_BARRIER, PROXY, init, load_tile

import tilewright as tw

READ, WRITE = "ld.global.b32 %r1, [%out+8];", "st.global.b32 [%out+8], %block;"
ADD = "red.add.u32 [%out+8], 1;"
BULK_READ = f"""{init(1)} mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
    cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%tile], [%out], 16, [%bar]; {wait(0)}"""
BULK_WRITE = f"""{FILL} {PROXY} cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 16;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
ACCESSES = {
    "read": READ,
    "write": WRITE,
    "byte": "st.global.b8 [%out+9], %block;",
    "atomic": ADD,
    "block-scope atomic": "red.cta.add.u32 [%out+8], 1;",
    "volatile read": "ld.volatile.global.b32 %r1, [%out+8];",
    "bulk read": BULK_READ,
    "bulk write": BULK_WRITE,
}
READS, STRONG = {"read", "volatile read", "bulk read"}, {"atomic", "volatile read"}


def blocks(*bodies, **launch):
    """Runs each body in a block of its own, by default of one thread."""
    branches = "".join(f"setp.eq.u32 %p0, %block, {i}; @%p0 bra B{i};" for i in range(len(bodies)))
    body = branches + "".join(f"\nB{i}: {{ {body} }} ret;" for i, body in enumerate(bodies))
    return run(body, source=np.zeros(1024, np.uint32), grid=len(bodies), **{"block": 1} | launch)


def release(flag):
    return f"st.release.gpu.b32 [%in+{4 * flag}], 1;"


def acquire(flag):
    return f"{{ SPIN: ld.acquire.gpu.b32 %r2, [%in+{4 * flag}]; setp.eq.u32 %p1, %r2, 0; @%p1 bra SPIN; }}"


@pytest.mark.parametrize("second", ACCESSES)
@pytest.mark.parametrize("first", ACCESSES)
def test_any_two_accesses(first, second):
    conflicts = not ({first, second} <= READS or {first, second} <= STRONG)
    assert kinds(blocks(ACCESSES[first], "", ACCESSES[second]).hazards) == ({"race"} if conflicts else set())


@pytest.mark.parametrize(("earlier", "later"), [(READ, WRITE), (ADD, READ), (ADD, WRITE)])
def test_every_earlier_block_must_be_awaited(earlier, later):
    writers = earlier + release(0), earlier + release(1)
    assert not blocks(*writers, acquire(0) + acquire(1) + later).hazards
    for flag in (0, 1):
        assert kinds(blocks(*writers, acquire(flag) + later).hazards) == {"race"}


def test_an_atomic_does_not_hide_the_store_before_it():
    assert kinds(blocks(WRITE + release(0), acquire(0) + ADD, ADD).hazards) == {"race"}


def test_a_flag_carries_only_what_came_before_it():
    writer = release(0) + WRITE + release(1)
    assert kinds(blocks(writer, acquire(0) + READ).hazards) == {"race"}
    assert not blocks(writer, acquire(1) + READ).hazards


def test_order_passes_through_a_third_block():
    assert not blocks(acquire(1) + READ, acquire(0) + release(1), WRITE + release(0)).hazards


def test_each_warp_may_have_its_own_flag():
    flag = "shr.u32 %r3, %t, 5; mad.wide.u32 %d0, %r3, 4, %in; mad.wide.u32 %d1, %t, 4, %out;"
    writer = flag + "st.global.b32 [%d1], 1; st.release.gpu.b32 [%d0], 1;"
    reader = "SPIN: ld.acquire.gpu.b32 %r2, [%d0]; setp.eq.u32 %p1, %r2, 0; @%p1 bra SPIN; ld.global.b32 %r1, [%d1];"
    assert not blocks(flag + reader, writer, block=64).hazards


def test_a_bulk_load_of_another_block_s_store_needs_a_proxy_fence():
    fence = "fence.proxy.async.global;"
    assert kinds(blocks(WRITE + release(0), acquire(0) + BULK_READ).hazards) == {"proxy"}
    assert kinds(blocks(WRITE + release(0), fence + acquire(0) + BULK_READ).hazards) == {"proxy"}
    assert not blocks(WRITE + fence + release(0), acquire(0) + BULK_READ).hazards
    assert not blocks(WRITE + release(0), acquire(0) + fence + BULK_READ).hazards


def test_a_bulk_load_is_released_only_once_it_is_awaited():
    start, overwrite = init(1) + load_tile(), acquire(600) + "st.global.b32 [%in], 1;"
    assert not blocks(start + wait(0) + release(600), overwrite).hazards
    assert "race" in kinds(blocks(start + release(600) + wait(0), overwrite).hazards)


@pytest.mark.parametrize("grid", [2, 600])
def test_blocks_may_store_equal_bytes_with_one_instruction(grid):
    assert not run("st.global.b32 [%out], 7;", grid=grid, block=32).hazards
    body = f"setp.eq.u32 %p0, %block, {grid - 1}; selp.b32 %r1, 8, 7, %p0; st.global.b32 [%out], %r1;"
    (race,) = run(body, grid=grid, block=32).hazards
    assert f"block ({grid - 1}, 0, 0)" in race.message


@pytest.mark.parametrize("reader", [0, 3])
def test_a_block_overwrites_what_all_have_read(reader):
    body = f"{READ} setp.eq.u32 %p0, %block, {reader}; @%p0 {WRITE}"
    assert kinds(run(body, grid=4, block=1).hazards) == {"race"}


def test_tiles_that_a_cluster_takes_over():
    body = f"""mbarrier.init.shared.b64 [%bar], 1; mov.b32 %r1, %block; mov.b32 %r2, 0; {{ .reg .b128 answer;
        WORK: st.global.b32 [%out], %r1; mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.{ON_BARRIER}.b128 [%tile], [%bar];
        {wait("%r2")} xor.b32 %r2, %r2, 1; ld.shared.b128 answer, [%tile]; {PROXY}
        clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r1, answer;
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, answer; @%p0 bra WORK; }}"""
    assert kinds(run(body, target="sm_100a", grid=3, block=1).hazards) == {"race"}


def test_tiles_that_are_drawn_from_a_counter():
    body = """atom.add.u32 %r1, [%in], 1; setp.ge.u32 %p0, %r1, 2; @%p0 ret;
        WORK: st.global.b32 [%out], %r1; atom.add.u32 %r1, [%in], 1; setp.lt.u32 %p0, %r1, 2; @%p0 bra WORK;"""
    assert kinds(run(body, grid=2, block=1).hazards) == {"race"}


@tw.kernel
def add_to_earlier_tile(x, distance):
    for i in tw.tiles(len(x) - distance):
        x[i] = x[i + distance] + 1


@pytest.mark.parametrize("distance", [2, 4, 132])
def test_tiles_that_fall_to_one_block_here(distance):
    with tw.simulate(), pytest.raises(tw.HazardError, match="race: two blocks"):
        add_to_earlier_tile(np.zeros(2 * distance + 2, np.int32), distance)


def test_tiles_that_work_in_place_are_applied_once():
    x = np.arange(9, dtype=np.int32)
    with tw.simulate():
        add_to_earlier_tile(x, 0)
    np.testing.assert_array_equal(x, np.arange(9) + 1)
