"""What TMA cannot address takes a slower path, which gives the same numbers and which `explain()` names."""

import mmap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw

ROWS, COLUMNS = 16, 64
GUARD = -1


@tw.kernel(warps=2)
def bring(x, tile, row, column, top, left, bottom, right, VIEW: tw.Const):
    buffer = tw.shared((ROWS, COLUMNS), x.dtype)
    tw.copy(x[top:bottom, left:right] if VIEW else x, (row, column), buffer)
    tw.store(tile, (0, 0), tw.load(buffer, (0, 0), (ROWS, COLUMNS)) + 1000)


@tw.kernel(warps=2)
def send(x, tile, row, column, top, left, bottom, right, VIEW: tw.Const):
    buffer = tw.shared((ROWS, COLUMNS), x.dtype)
    tw.store(buffer, (0, 0), tw.load(tile, (0, 0), (ROWS, COLUMNS)) + 1000)
    tw.store(x[top:bottom, left:right] if VIEW else x, (row, column), buffer)


def inner(memory):
    return memory[8:32, 16:96]


class Case(NamedTuple):
    """`tensor` picks the argument out of 40 x 128 elements, the rest of which are its guard band."""

    tensor: Callable = inner
    at: tuple[int, int] = (0, 0)
    view: tuple[int, int, int, int] | None = None
    load_path: str = ""
    store_path: str = ""


def both(path, **fields):
    return Case(**fields, load_path=path, store_path=path)


UNALIGNED = "because the address or a stride of 'x' is not a multiple of 16 bytes"
OFFSET = "the tile does not start on a multiple of 16 bytes"
EDGE = "the tile crosses the view's edge"
CASES = {
    "within reach": Case(at=(12, 32)),
    "odd stride": both(UNALIGNED, tensor=lambda m: m.reshape(-1)[128:][: 24 * 85].reshape(24, 85)[:, :80], at=(12, 32)),
    "unaligned base": both(UNALIGNED, tensor=lambda m: m[8:32, 17:97], at=(12, 32)),
    "unaligned inner offset": both(OFFSET, at=(2, 3)),
    "negative row": Case(at=(-5, 8), store_path="a coordinate is negative"),
    "negative column": Case(at=(3, -8), store_path="a coordinate is negative"),
    "a view's start": both(EDGE, at=(-2, -8), view=(4, 16, 24, 80)),
    "a view's end": both(EDGE, at=(1, 8), view=(0, 0, 13, 43)),
    "an empty view": both(EDGE, view=(4, 8, 4, 80)),
    "rows of an odd length": Case(
        tensor=lambda m: m[8:32, 16:93], at=(4, 16), store_path="the end of a row that is no multiple of 16 bytes"
    ),
    "no rows": both("it is empty", tensor=lambda m: m[8:8, 16:96]),
    "no columns": both("it is empty", tensor=lambda m: m[8:32, 16:16]),
    "a coordinate past 32 bits": Case(at=(2**32, 2**32)),
}


def aligned(shape, dtype):
    """NumPy does not promise 16 bytes."""
    return np.frombuffer(mmap.mmap(-1, shape[0] * shape[1] * np.dtype(dtype).itemsize), dtype).reshape(shape)


def overlap(case, x):
    """The part of `x` that the tile covers, and where that is in the tile."""
    if case.view:
        top, left, bottom, right = case.view
        x = x[top:bottom, left:right]
    spans = [
        np.clip([at, at + side], 0, extent) for at, side, extent in zip(case.at, (ROWS, COLUMNS), x.shape, strict=True)
    ]
    in_tile = tuple(slice(*np.maximum(span - at, 0)) for span, at in zip(spans, case.at, strict=True))
    return x[tuple(slice(*span) for span in spans)], in_tile


def run(backend, kernel, case, memory, tile, slow_path):
    arguments = case.tensor(memory), tile, *case.at, *(case.view or [0] * 4), case.view is not None
    # The whole of `memory` is an argument too, so that the guard band goes to the GPU and back.
    backend.launch(lambda memory, *arguments: kernel[1](*arguments), memory, *arguments)
    if slow_path:
        with tw.simulate():
            assert slow_path in kernel.compile(*arguments).explain().partition("slow paths:")[2]


def numbers(shape, dtype):
    return (np.arange(shape[0] * shape[1]) % 997 + 1).reshape(shape).astype(dtype)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [np.float16, np.int32])
@pytest.mark.parametrize("name", CASES)
def test_a_load(backend, name, dtype):
    case, memory, tile = CASES[name], aligned((40, 128), dtype), aligned((ROWS, COLUMNS), dtype)
    memory[...] = numbers(memory.shape, dtype)
    expected, (part, in_tile) = np.zeros_like(tile), overlap(case, case.tensor(memory))
    expected[in_tile] = part
    run(backend, bring, case, memory, tile, case.load_path)
    np.testing.assert_array_equal(tile, expected + 1000)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [np.float16, np.int32])
@pytest.mark.parametrize("name", CASES)
def test_a_store(backend, name, dtype):
    case, memory, tile = CASES[name], aligned((40, 128), dtype), aligned((ROWS, COLUMNS), dtype)
    memory[...], tile[...] = GUARD, numbers(tile.shape, dtype)
    expected = memory.copy()
    part, in_tile = overlap(case, case.tensor(expected))
    part[...] = tile[in_tile] + 1000
    run(backend, send, case, memory, tile, case.store_path)
    np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("kernel", [bring, send], ids=["load", "store"])
def test_these_kernels_use_tma_for_a_tensor_that_allows_it(kernel):
    def ptx(strides):
        x, tile = tw.spec((24, 80), tw.float16, strides), tw.spec((ROWS, COLUMNS), tw.float16)
        with tw.simulate():
            return kernel.compile(x, tile, *[0] * 6, False).ptx

    assert "cp.async.bulk.tensor" in ptx((128, 1)) and "cp.async.bulk" not in ptx((85, 1))


FAR = 2**31 + 64  # elements from one row to the next
FAR_STRIDES = pytest.mark.parametrize("stride", [FAR, FAR + 1], ids=["by TMA", "by plain accesses"])


def far_round_trip(x, tile):
    """Gives the three rows of `x` as loaded, and as stored again, 1000 greater each time."""
    bring[1](x, tile, *[0] * 6, False)
    send[1](x, tile, *[0] * 6, False)
    return tile[:3].tolist(), x.tolist()


@FAR_STRIDES
def test_offsets_past_2_to_the_32_in_the_simulator(stride):
    no_reserve = 0x4000
    sparse = mmap.mmap(-1, 2 * (2 * stride + COLUMNS), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    x = np.lib.stride_tricks.as_strided(np.frombuffer(sparse, np.int16), (3, COLUMNS), (2 * stride, 2))
    x[...] = start = numbers(x.shape, np.int16)
    with tw.simulate():
        assert far_round_trip(x, aligned((ROWS, COLUMNS), np.int16)) == (
            (start + 1000).tolist(),
            (start + 2000).tolist(),
        )


@pytest.mark.gpu
@FAR_STRIDES
def test_offsets_past_2_to_the_32_on_a_gpu(stride):
    import torch

    x = torch.empty(2 * stride + COLUMNS, dtype=torch.int16, device="cuda").as_strided((3, COLUMNS), (stride, 1))
    x.copy_(start := torch.from_numpy(numbers(x.shape, np.int16)))
    assert far_round_trip(x, x.new_zeros(ROWS, COLUMNS)) == ((start + 1000).tolist(), (start + 2000).tolist())
