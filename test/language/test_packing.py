"""Bitcasts between widths, packed types, and dots of FP4."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

BYTES = np.arange(256, dtype=np.uint8).reshape(8, 32)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)


def numbers(codes, name):
    return codes.view(getattr(ml_dtypes, name)).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "wide", "narrow"), [((8, 6), "float32", "int8"), ((2, 1, 3, 2, 2), "int64", "float16")]
)
def test_bitcast_between_widths_is_a_view(backend, rng, shape, wide, narrow):
    @tw.kernel
    def regroup(x, parts, whole):
        origin = (0,) * len(shape)
        split = tw.load(x, origin, shape).bitcast(parts.dtype)
        tw.store(parts, origin, split)
        tw.store(whole, origin, split.bitcast(x.dtype))

    x = np.frombuffer(rng.bytes(192), wide).reshape(shape).copy()
    parts, whole = np.zeros_like(x.view(narrow)), np.zeros_like(x)
    backend.launch(regroup[1], x, parts, whole)
    assert parts.tobytes() == whole.tobytes() == x.tobytes()


@pytest.mark.sweep
@pytest.mark.parametrize("packed", [tw.int4, tw.uint4, tw.float4_e2m1fn, tw.float8_e8m0fnu], ids=str)
def test_every_byte_unpacks_and_packs_back(backend, packed):
    @tw.kernel
    def round_trip(x, wide, words):
        tile = tw.unpack(tw.load(x, (0, 0), (8, 32)), packed, tw.float32)
        tw.store(wide, (0, 0), tile)
        tw.store(words, (0, 0), tw.pack(tile, packed, tw.int32))

    expected = numbers(BYTES if packed.bits == 8 else nibbles(BYTES), packed.name)
    wide, words = np.zeros_like(expected), np.zeros((8, 8), np.int32)
    backend.launch(round_trip[1], BYTES, wide, words)
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(words.view(np.uint8), BYTES)


def test_packing_rounds_and_saturates(backend):
    @tw.kernel
    def rounded(x, out, kinds: tw.Const):
        tile = tw.load(x, (0,), (128,))
        for row in tw.static_range(3):
            tw.store(out, (row, 0), tw.unpack(tw.pack(tile, kinds[row]), kinds[row], tw.float32))

    x, out = np.arange(-64, 64, dtype=np.float32) / 4, np.zeros((3, 128), np.float32)
    backend.launch(rounded[1], x, out, (tw.float4_e2m1fn, tw.int4, ml_dtypes.float8_e8m0fnu))
    powers = np.maximum(abs(x), 2.0**-127).astype(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    powers[x == 0] = 2.0**-127
    np.testing.assert_array_equal(out, [x.astype(ml_dtypes.float4_e2m1fn), np.trunc(x).clip(-8, 7), powers])


@pytest.mark.parametrize("block", [32, 16], ids=["mxfp4", "nvfp4"])
def test_a_dot_of_fp4(backend, rng, block):
    @tw.kernel
    def product(a, a_scales, b, b_scales, out):
        lhs, rhs = tw.load(a, (0, 0), (16, 32)), tw.load(b, (0, 0), (8, 32))
        rows, columns = tw.load(a_scales, (0, 0), (16, 64 // block)), tw.load(b_scales, (0, 0), (8, 64 // block))
        tw.store(out, (0, 0), tw.dot_scaled(lhs, rows, rhs.T, columns.T, 1.0, packed=tw.float4_e2m1fn))

    def operand(rows):
        data = rng.integers(0, 256, (rows, 32), dtype=np.uint8)
        codes = rng.integers(*((126, 129) if block == 32 else (0x38, 0x40)), (rows, 64 // block), dtype=np.uint8)
        factors = numbers(codes, "float8_e8m0fnu" if block == 32 else "float8_e4m3fn").repeat(block, 1)
        scales = codes if block == 32 else codes.view(ml_dtypes.float8_e4m3fn)
        return data, scales, numbers(nibbles(data), "float4_e2m1fn") * factors

    (*a, lhs), (*b, rhs), out = operand(16), operand(8), np.zeros((16, 8), np.float32)
    backend.launch(product[1], *a, *b, out)
    np.testing.assert_array_equal(out, lhs @ rhs.T + 1)


@pytest.mark.parametrize("is_fp8", [False, True])
def test_a_dot_with_fp4_on_one_side(backend, rng, is_fp8):
    @tw.kernel
    def product(a, a_scales, b, b_scales, out):
        rows = tw.load(a_scales, (0, 0), (16, 2)) if is_fp8 else None
        lhs, rhs, columns = tw.load(a, (0, 0), (16, 64)), tw.load(b, (0, 0), (8, 32)), tw.load(b_scales, (0, 0), (8, 2))
        tw.store(out, (0, 0), tw.dot_scaled(lhs, rows, rhs.T, columns.T, packed=(None, tw.float4_e2m1fn)))

    a = rng.integers(-8, 9, (16, 64)).astype(ml_dtypes.float8_e4m3fn if is_fp8 else ml_dtypes.bfloat16)
    b, out = rng.integers(0, 256, (8, 32), dtype=np.uint8), np.zeros((16, 8), np.float32)
    scales = [rng.integers(126, 129, (rows, 2), dtype=np.uint8) for rows in (16, 8)]
    backend.launch(product[1], a, scales[0], b, scales[1], out)
    rows, columns = (numbers(each, "float8_e8m0fnu").repeat(32, 1) for each in scales)
    lhs = a.astype(np.float32) * (rows if is_fp8 else 1)
    np.testing.assert_array_equal(out, lhs @ (numbers(nibbles(b), "float4_e2m1fn") * columns).T)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: x[:, :3].bitcast(tw.int16), "make that extent a multiple of 2"),  # here
        (lambda x: x[0, 0].bitcast(tw.int16), "a scalar has no axis"),  # here
        (lambda x: x.bitcast(tw.bool), "a bool has no fixed bits"),  # here
        (lambda x: x.to(tw.int4), "tw.pack(x, tw.int4)"),  # here
        (lambda x: tw.unpack(x, tw.int8), "not a packed type"),  # here
        (lambda x: tw.unpack(x * 0.5, tw.int4), "kept in integers"),  # here
        (lambda x: tw.dot_scaled(x, x, x.T, x.T, packed=tw.int4), "cannot unpack"),  # here
        (lambda x: tw.dot_scaled(x, x, x.T, x.T, packed=tw.float4_e2m1fn), "scales do not match"),  # here
        (lambda x: tw.dot_scaled(x, x, x.T, x.T, packed=(None, tw.float4_e2m1fn)), "or a bfloat16 one"),  # here
    ],
)
def test_misuse(refusal, misuse, message):
    @tw.kernel
    def faulty(x):
        misuse(tw.load(x, (0, 0), (8, 32)))

    assert message in refusal(faulty, BYTES)


def test_an_array_of_a_packed_type_is_told_to_come_as_bytes():
    with pytest.raises(TypeError, match=r"\.view\(torch\.uint8\).*tw\.unpack\(tile, tw\.float8_e8m0fnu\)"):
        tw.spec((4,), ml_dtypes.float8_e8m0fnu)
