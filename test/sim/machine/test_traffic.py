"""Sectors, bank conflicts and local memory, against counts made by hand."""

import pytest
from sim_kernels import run

ZEROS = "{0, 0, 0, 0}"


def counts(body, space, **launch):
    report = run(body, count_traffic=True, **{"block": 32, **launch})
    (found,) = (each for each in report.traffic if each.space == space)
    return found.requests, found.bytes, found.transactions, found.ideal


def test_nothing_is_counted_unless_it_is_asked_for():
    assert run("ld.global.b32 %r1, [%my_in];").traffic == ()


@pytest.mark.parametrize(
    ("access", "stride", "expected"),
    [
        ("ld.global.b32 %r1, [%d0]", 4, (1, 128, 4, 4)),
        ("ld.global.b32 %r1, [%d0+4]", 4, (1, 128, 5, 4)),
        ("ld.global.b32 %r1, [%d0]", 0, (1, 128, 1, 1)),
        ("ld.global.b16 %h1, [%d0]", 16, (1, 64, 16, 2)),
        ("@%first ld.global.b32 %r1, [%d0]", 4, (1, 4, 1, 1)),
        (f"st.global.v4.b32 [%d0], {ZEROS}", 16, (1, 512, 16, 16)),
        ("red.global.add.u32 [%d0], 1", 64, (1, 128, 32, 4)),
        ("cp.async.cg.shared.global [%mine], [%d0], 16; cp.async.wait_all", 32, (1, 512, 32, 16)),
    ],
)
def test_sectors(access, stride, expected):
    assert counts(f"mad.wide.u32 %d0, %t, {stride}, %out; {access};", "global") == expected


@pytest.mark.parametrize(
    ("access", "stride", "wavefronts", "ideal"),
    [
        ("st.shared.b32 [%r1], 0", 4, 1, 1),
        ("st.shared.b16 [%r1], 0", 2, 1, 1),
        ("st.shared.b32 [%r1], 0", 0, 1, 1),
        ("st.shared.b32 [%r1], 0", 128, 32, 1),
        ("st.shared.b32 [%r1], 0", 132, 1, 1),
        ("st.shared.b64 [%r1], 0", 16, 4, 2),
        (f"st.shared.v4.b32 [%r1], {ZEROS}", 16, 4, 4),
        (f"st.shared.v4.b32 [%r1], {ZEROS}", 64, 16, 4),
        ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r1], {%t, %t}", 128, 16, 2),
        ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r1], {%t, %t}", 144, 2, 2),
    ],
)
def test_bank_conflicts(access, stride, wavefronts, ideal):
    assert counts(f"mad.lo.u32 %r1, %t, {stride}, %tile; {access};", "shared")[2:] == (wavefronts, ideal)


def test_all_local_traffic_is_waste():
    assert counts("{ .local .b32 spill; st.local.b32 [spill], %t; }", "local") == (1, 128, 4, 0)


@pytest.mark.parametrize(("address", "sectors"), [("%in", 1), ("%my_in", 16)])
def test_every_warp_of_every_block_counts_once_though_their_batch_forks(address, sectors):
    body = f"ld.global.b32 %r1, [{address}]; setp.eq.u32 %p1, %block, 1; @%p1 bra END; bar.sync 0; END:"
    assert counts(body, "global", grid=3, block=160)[:3] == (15, 15 * 128, 15 * sectors)
