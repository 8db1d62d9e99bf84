"""Blackwell's matrix instructions and copies against NumPy. Descriptors and layouts are those that Triton uses."""

import ml_dtypes
import numpy as np
import pytest
from sim_kernels import registers, run, wait
from sim_snippets import AFTER, BEFORE, MEET, ON_BARRIER, PROXY, init, write_map

from tilewright.sim import TensorMap

E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
TILE, N = 16384, 32  # A, B and the scales take a tile each; a row of one has 128 bytes
ROW = np.arange(128)


def swizzled(matrix):
    chunks = np.zeros((128, 8, 16), np.uint8)
    chunks[: len(matrix)] = np.ascontiguousarray(matrix).view(np.uint8).reshape(-1, 8, 16)
    return chunks[ROW[:, None], np.arange(8) ^ ROW[:, None] % 8].ravel()


def operands(rng, dtype, m):
    a, b = (rng.integers(-4, 5, (rows, 128 // np.dtype(dtype).itemsize)).astype(dtype) for rows in (m, N))
    return a, b, a.astype(float) @ b.astype(float).T


def multiply(tiles, instructions):
    """Issues the instructions in the first block, and returns the first N columns of each block's tensor memory."""
    blocks = len(tiles)
    group = f"cta_group::{blocks}"
    copies = "".join(f"cp.async.cg.shared.global [%mine+{at}], [%d2+{at}], 16;" for at in range(0, 3 * TILE, 2048))
    stores = "".join(f"st.global.b32 [%d3+{4 * i}], %r{40 + i};" for i in range(N))
    body = f"""@%warp0 tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [%bar+24], 64; {init(1)}
        mad.wide.u32 %d2, %block, {3 * TILE - 2048}, %my_in; {copies} cp.async.wait_all; {PROXY} bar.sync 0;
        ld.shared.b32 %r20, [%bar+24]; and.b32 %r21, %t, 96; mad.lo.u32 %r21, %r21, 65536, %r20; mov.b32 %r1, 0;
        tcgen05.st.sync.aligned.32x32b.x{N}.b32 [%r21], {{{", ".join(["%r1"] * N)}}};
        tcgen05.wait::st.sync.aligned; {BEFORE} {MEET} {AFTER} setp.ne.u32 %p0, %r0, 0; @%p0 bra DONE;
        bfe.u32 %r2, %tile, 4, 14; mov.b64 %d0, {{%r2, 0x40004040}}; add.u64 %d1, %d0, {TILE >> 4}; {instructions}
        mov.b16 %h0, {2**blocks - 1};
        tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%bar], %h0;
        DONE: {wait(0)} {AFTER} tcgen05.ld.sync.aligned.32x32b.x{N}.b32 {registers(40, N)}, [%r21];
        tcgen05.wait::ld.sync.aligned; mad.wide.u32 %d3, %r0, {4 * N}, %out; {stores} {BEFORE} {MEET} {AFTER}
        @%warp0 tcgen05.dealloc.{group}.sync.aligned.b32 %r20, 64;"""
    source, out = np.zeros((blocks, 3, TILE), np.uint8), np.zeros((blocks, 128, N), np.float32)
    for images, parts in zip(source, tiles, strict=True):
        for image, part in zip(images, parts, strict=False):
            image[: part.size] = part
    launch = {"grid": blocks, "cluster": blocks, "shared": 3 * TILE, "seed": 1}
    report = run(body, target="sm_100a", source=source, out=out, **launch)
    assert not (report.hazards or report.warnings), report
    return out


def steps(form, descriptor, a="%d0", a_step=2, extra=""):
    """Four instructions along K. `descriptor` is given the step's number, and `a` its column of tensor memory."""
    return "".join(
        f"""tcgen05.mma.{form} [%r20], {a.format(32 + 8 * k)}, %d1, {descriptor(k)}, {extra} {int(k > 0)};
        add.u64 %d0, %d0, {a_step}; add.u64 %d1, %d1, 2;"""
        for k in range(4)
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "descriptor"),
    [
        ("f16", np.float16, 0x08080010),
        ("f16", BF16, 0x08080490),
        ("tf32", np.float32, 0x08080910),
        ("f8f6f4", E5M2, 0x08080490),
    ],
)
def test_input_types(rng, kind, dtype, descriptor):
    a, b, expected = operands(rng, dtype, 128)
    out = multiply([(swizzled(a), swizzled(b))], steps(f"cta_group::1.kind::{kind}", lambda k: descriptor))
    np.testing.assert_array_equal(out[0], expected)


def test_64_rows_take_half_of_each_quarter(rng):
    a, b, expected = operands(rng, np.float16, 64)
    out = multiply([(swizzled(a), swizzled(b))], steps("cta_group::1.kind::f16", lambda k: 0x04080010))
    used, unused = out.reshape(4, 2, 16, N).swapaxes(0, 1)
    np.testing.assert_array_equal(used.reshape(64, N), expected)
    assert not unused.any()


def test_m_major_operand(rng):
    a, b, expected = operands(rng, E4M3, 128)
    out = multiply([(swizzled(a.T), swizzled(b))], steps("cta_group::1.kind::f8f6f4", lambda k: 0x08088010, a_step=256))
    np.testing.assert_array_equal(out[0], expected)


def test_a_copied_into_tensor_memory(rng):
    a, b, expected = operands(rng, np.float32, 128)
    copies = "".join(
        f"tcgen05.cp.cta_group::1.128x256b [%r20+{32 + 8 * k}], %d0; add.u64 %d0, %d0, 2;" for k in range(4)
    )
    products = steps("cta_group::1.kind::tf32", lambda k: 0x08080910, a="[%r20+{}]")
    np.testing.assert_array_equal(multiply([(swizzled(a), swizzled(b))], copies + products)[0], expected)


@pytest.mark.parametrize(("m", "descriptor"), [(256, 0x10080010), (128, 0x08080010)])
def test_a_pair_splits_both_operands(rng, m, descriptor):
    a, b, expected = operands(rng, np.float16, m)
    tiles = [(swizzled(x), swizzled(y)) for x, y in zip(np.split(a, 2), np.split(b, 2), strict=True)]
    out = multiply(tiles, steps("cta_group::2.kind::f16", lambda k: descriptor))
    if m == 128:  # the second half of N lies in the upper 64 lanes
        out = out[..., : N // 2].reshape(2, 2, 64, N // 2).swapaxes(1, 2)
    np.testing.assert_array_equal(out.reshape(m, N), expected)


def test_block_scales(rng):
    a, b, _ = operands(rng, E4M3, 128)
    scales = rng.integers(125, 130, (2, 128, 4), np.uint8)
    left, right = (
        x.astype(float) * 2.0 ** (s[: len(x)].repeat(32, 1) - 127.0) for x, s in zip((a, b), scales, strict=True)
    )
    copies = f"add.u32 %r3, %r2, {2 * TILE >> 4};" + "".join(
        f"mov.b64 %d4, {{%r3, 0x4008}}; tcgen05.cp.cta_group::1.32x128b.warpx4 [%r20+{at}], %d4; add.u32 %r3, %r3, 32;"
        for at in (32, 36)
    )
    form = "cta_group::1.kind::mxf8f6f4.block_scale.block32"
    products = steps(form, lambda k: 0x08880000 | k << 29 | k << 4, extra="[%r20+32], [%r20+36],")
    tiles = [(swizzled(a), swizzled(b), scales.reshape(2, 4, 32, 4).swapaxes(1, 2).ravel())]
    np.testing.assert_array_equal(multiply(tiles, copies + products)[0], left @ right.T)


def test_gather4_takes_rows_in_order_and_fills_those_outside():
    from_rows, out = np.arange(640, dtype=np.uint32).reshape(20, 32), np.zeros((4, 16), np.uint32)
    body = f"""{init(1)} bar.sync 0; @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
        @%first cp.async.bulk.tensor.2d.tile::gather4.shared::cta.global.mbarrier::complete_tx::bytes
        [%tile], [%map, {{8, 7, -1, 19, 20}}], [%bar]; {wait(0)}
        ld.shared.v4.b32 {registers(0, 4)}, [%mine]; st.global.v4.b32 [%my_out], {registers(0, 4)};"""
    assert not run(body, target="sm_100a", out=out, tensor_map=TensorMap(from_rows, (1, 16)), block=16).hazards
    np.testing.assert_array_equal(out, from_rows[[7, 0, 19, 0], 8:24] * [[1], [0], [1], [0]])


def test_padded_four_bit_elements_take_half_of_each_16_bytes():
    source, out = np.arange(64, dtype=np.uint8), np.zeros((128, 16), np.uint8)
    body = f"""{init(1)} {write_map("[%out]")} tensormap.replace.tile.elemtype.global.b1024.b32 [%out], 14;
        fence.proxy.tensormap::generic.release.gpu; fence.proxy.tensormap::generic.acquire.gpu [%out], 128;
        mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 32;
        cp.async.bulk.tensor.1d.shared::cta.global.{ON_BARRIER} [%tile], [%out, {{32}}], [%bar]; {wait(0)}
        ld.shared.b64 %d0, [%tile+16]; ld.shared.b64 %d1, [%tile+32]; st.global.v2.b64 [%out+128], {{%d0, %d1}};"""
    assert not run(body, target="sm_100a", source=source, out=out, block=1).hazards
    assert out[8].tolist() == [*range(24, 32), *[0] * 8]
