"""Random numbers and stochastic rounding."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

# From Random123's kat_vectors for philox4x32 with 10 rounds: the counter, the key and the result.
PUBLISHED = """
    00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
    ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
    243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_philox_gives_its_published_vectors(backend):
    @tw.kernel
    def generate(given, out):
        words = tw.load(given, (0, 0), (3, 6))
        seed = words[:, 5].to(tw.uint64) << 32 | words[:, 4]
        tw.store(out, (0, 0), tw.stack(tw.philox(seed, *words.T[:4]), 1))

    vectors = np.array([int(word, 16) for word in PUBLISHED.split()], np.uint32).reshape(3, 10)
    out = np.zeros((3, 4), np.uint32)
    backend.launch(generate[1], vectors, out)
    np.testing.assert_array_equal(out, vectors[:, 6:])


@tw.kernel
def draw(out, seed, start, BLOCK: tw.Const):
    first = tw.block_id(0) * BLOCK
    offsets = start + first + tw.arange(BLOCK)
    tw.store(out, (0, first), tw.rand(seed, offsets))
    tw.store(out, (1, first), tw.randn(seed + 1, offsets))


def test_numbers_depend_on_the_seed_and_the_offset_alone(backend):
    def drawn(seed, start, block):
        out = np.zeros((2, 4096), np.float32)
        backend.launch(draw[tw.cdiv(4096, block)], out, seed, start, BLOCK=block)
        return out

    uniform, normal = first = drawn(7, 0, 512)
    np.testing.assert_array_equal(drawn(7, 96, 200)[:, :-96], first[:, 96:])
    for other in drawn(7 + (1 << 32), 0, 512), drawn(7, 1 << 32, 512):
        assert abs(np.corrcoef(other[0], uniform)[0, 1]) < 0.06
    assert uniform.min() >= 0 and uniform.max() < 1
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), range(-2, 3), atol=0.12)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, ml_dtypes.float8_e4m3fn])
def test_stochastic_rounding_takes_each_neighbour_in_proportion(backend, dtype):
    @tw.kernel
    def rounded(x, out):
        evenly = tw.arange(16, dtype=tw.uint32) << 28
        tw.store(out, (0, 0), tw.stochastic_round(tw.load(x, (0,), (6,))[:, None], out.dtype, evenly))

    eps, least = float(ml_dtypes.finfo(dtype).eps), float(ml_dtypes.finfo(dtype).smallest_subnormal)
    x = np.array([1 + eps / 4, -(2 - eps / 8), 2.75 * least, 3, -0.0, np.nan], np.float32)
    out = np.zeros((6, 16), dtype)
    backend.launch(rounded[1], x, out)
    out = out.astype(np.float64)
    np.testing.assert_array_equal(out.mean(1), x)
    np.testing.assert_array_equal(np.ptp(out[:5], axis=1), [eps, eps, least, 0, 0])
    assert np.signbit(out[4]).all()


def test_misuse(refusal):
    @tw.kernel
    def faulty(x, USE: tw.Const):
        tile = tw.load(x, (0,), (8,))
        if USE == "offset":
            tw.rand(1, tile)  # here
        tw.stochastic_round(tile, tw.int8 if USE == "type" else tw.bfloat16, tw.rand(1, tw.arange(8)))  # here

    x = np.zeros(8, np.float32)
    assert "the offset must be an integer" in refusal(faulty, x, USE="offset")
    assert "from float32 to a narrower float" in refusal(faulty, x, USE="type")
    assert "pass tw.randint(seed, offsets)" in refusal(faulty, x, USE="bits")
