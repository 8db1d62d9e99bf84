"""`tw.device_print` and `tw.device_assert`."""

import collections
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright_dialect.dtypes import DTYPES

ODD_TEXT = """100% %s %n {} {{ "quoted" \\n é 字 😀\n.extern .func next line\t$0"""
Span = collections.namedtuple("Span", "low high")
LINE = re.compile(r"^block \((\d+), (\d+), (\d+)\)(?: \[(.*?)\])?: ", re.MULTILINE)


@pytest.fixture
def printed(launch, capfd, request):
    """Launches as `launch` does, and gives each message as (block, coordinates, text), sorted."""

    def run(*args, **constants):
        launch(*args, **constants)
        out, err = capfd.readouterr()
        before, *parts = LINE.split(out if request.node.get_closest_marker("gpu") else err)
        assert not before
        found = [parts[first : first + 5] for first in range(0, len(parts), 5)]
        return sorted(
            (tuple(map(int, block)), tuple(map(int, at.split(","))) if at else (), text.removesuffix("\n"))
            for *block, at, text in found
        )

    return run


def elements(array, block=(0, 0, 0), text=str):
    return [(block, at, text(array[at])) for at in np.ndindex(array.shape)]


def test_every_type_reads_back(printed):
    def extremes(name):
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        if name == "bool":
            return np.arange(6) % 2 == 0
        if "float" not in name:
            return np.array([0, 1, 7, 100, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        info = ml_dtypes.finfo(dtype)
        return np.array([-0.0, 1 / 3, info.min, info.smallest_subnormal, np.inf, np.nan]).astype(dtype)

    @tw.kernel
    def each(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o):  # noqa: E741
        tensors = a, b, c, d, e, f, g, h, i, j, k, l, m, n, o
        tw.device_print(*[tw.load(tensor, (0,), (6,)) for tensor in tensors])
        for position in range(6):
            tw.device_print(position, *[tw.load(tensor, (position,)) for tensor in tensors])

    arrays = [extremes(name) for name in DTYPES]
    lines = printed("sm_80", each, 1, *arrays)
    scalars, tiles = lines[:6], lines[6:]
    assert [text for *_, text in scalars] == [f"{at[0]} {text}" for _, at, text in tiles]
    for array, words in zip(arrays, zip(*(text.split() for *_, text in tiles), strict=True), strict=True):
        if "float" in array.dtype.name:
            assert repr(np.array([float(word) for word in words]).astype(array.dtype).tolist()) == repr(array.tolist())
        else:
            assert list(words) == [str(number) for number in array.tolist()]


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_every_fp8_number(printed, dtype):
    @tw.kernel
    def show(x):
        tw.device_print(tw.load(x, (0,), (256,)))

    x = np.arange(256, dtype=np.uint8).view(dtype)
    assert printed("sm_80", show, 1, x) == elements(x, text=lambda number: f"{float(number):g}")


@pytest.mark.parametrize(("shape", "warps"), [((1,), 4), ((3, 5), 8), ((2, 3, 37), 1), ((7, 24), 12)])
def test_each_element_is_printed_once(printed, shape, warps):
    @tw.kernel(warps=warps)
    def show(x):
        tile = tw.load(x, (0,) * len(shape), shape)
        if tw.block_id(1) == 1:
            tw.device_print(tile)
        else:
            tw.device_print(tw.sum(tile, -1))

    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    assert printed("sm_90a", show, (1, 2), x) == elements(np.asarray(x.sum(-1))) + elements(x, (0, 1, 0))


def test_tiles_of_other_shapes_and_layouts_meet(printed):
    @tw.kernel
    def show(x):
        tile = tw.load(x, (0, 0), (8, 8))
        tw.device_print(tw.sum(tile, 0), tile, tile.T, tw.max(tile, 1, keepdims=True), len(x))

    x = np.arange(64, dtype=np.int32).reshape(8, 8)
    expected = [f"{x[:, j].sum()} {x[i, j]} {x[j, i]} {x[i].max()} 8" for i, j in np.ndindex(8, 8)]
    assert [text for *_, text in printed("sm_90a", show, 1, x)] == expected


def test_text_stays_text(printed):
    @tw.kernel
    def show(n):
        tw.device_print(ODD_TEXT, n, "\0 \udce9", "x" * 3000)
        tw.device_print()

    assert [text for *_, text in printed("sm_90a", show, 1, 5)] == ["", rf"{ODD_TEXT} 5 \x00 \udce9 {'x' * 3000}"]


def test_f_strings_and_tuples(printed):
    @tw.kernel
    def show(x, n, scale):
        note = "at " + f"{n=}" + "!"
        tw.device_print(note, f"{n:#06x} {-n:+5d} {(-n).to(tw.int8):X} {scale:8.3f} {scale:.1e} {n > 0:d} {1.5:>5}")
        tw.device_print(x.shape, [n, "a", (n,)], f"{x.shape} {x.dtype}", None)

    assert [text for *_, text in printed("sm_90a", show, 1, np.zeros((2, 3), np.int8), 42, 2.5)] == [
        "(2, 3) [42, 'a', (42,)] (2, 3) int8 None",
        "at n=42! 0x002a   -42 D6    2.500 2.5e+00 1   1.5",
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"])
def test_inside_a_pipelined_product(printed, rng, target):
    @tw.kernel
    def matmul(a, b, c):
        for i in tw.tiles(2):
            acc = tw.zeros((64, 8), tw.float32)
            for k in tw.range(0, a.shape[1], 32, stages=2):
                x, y = tw.load(a, (i * 64, k), (64, 32)), tw.load(b, (0, k), (8, 32))
                acc = tw.dot(x, y.T, acc)
                tw.device_print("step", i, k)
                tw.device_assert(k < a.shape[1])
            if i == 1:
                tw.device_print(acc)
            tw.device_assert(acc == acc, "a NaN")
            tw.store(c, (i * 64, 0), acc)

    a, b = (rng.integers(-9, 9, (rows, 96)).astype(np.float16) for rows in (128, 8))
    c, product = np.zeros((128, 8), np.float32), a.astype(int) @ b.astype(int).T
    steps = [((0, 0, 0), (), f"step {i} {k}") for i in (0, 1) for k in (0, 32, 64)]
    assert printed(target, matmul, 1, a, b, c) == steps + elements(product[64:])
    np.testing.assert_array_equal(c, product)


def test_a_product_in_bands_on_warps_with_more_registers(printed, launch, rng):
    @tw.kernel
    def scaled(a, b, c):
        acc = tw.zeros((256, 128), tw.float32)
        for k in tw.range(0, a.shape[1], 32, stages=2):
            acc += tw.dot(tw.load(a, (0, k), (256, 32)), tw.load(b, (0, k), (128, 32)).T) * 2
            tw.device_assert(acc < 1e6)
        tw.device_print(acc[:, 127])
        tw.store(c, (0, 0), acc)

    a, b = (rng.integers(-9, 9, (rows, 64)).astype(np.float16) for rows in (256, 128))
    c, product = np.zeros((256, 128), np.float32), 2 * a.astype(int) @ b.astype(int).T
    built = scaled.options(target="sm_90a").compile(a, b, c)
    assert "setmaxnreg" in built.ptx
    assert "each wgmma ends before the next starts" in built.explain()
    assert printed("sm_90a", scaled, 1, a, b, c) == elements(product[:, 127])
    np.testing.assert_array_equal(c, product)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_in_and_around_roles(printed, target):
    @tw.kernel
    def relay(x):
        tw.device_print("before", len(x))
        ring = tw.ring(2, {"row": ((4,), x.dtype)})
        with tw.role(warps=1):
            for row in range(len(x)):
                with ring.put() as slot:
                    tw.copy(x, (row, 0), slot.row)
                    tw.device_print("put", row)
        with tw.role(warps=4):
            for _ in range(len(x)):
                with ring.take() as slot:
                    tw.device_print(tw.load(slot.row, (0,), (4,)))
        tw.device_print("after")

    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    texts = [((0, 0, 0), (), text) for text in ("after", "before 3", "put 0", "put 1", "put 2")]
    assert printed(target, relay, 1, x) == sorted(texts + [line for row in x for line in elements(row)])


def test_padding_is_not_asserted(printed):
    @tw.kernel
    def count(x):
        tw.device_assert(tw.arange(5) < 5)
        tw.device_assert(tw.load(x, (0,), (5,)), "any type has a truth")
        tw.device_assert(True)
        if len(x) != 5:
            tw.device_assert(False)

    assert printed("sm_90a", count, 1, np.full(5, 0.5, np.float32)) == []


@tw.kernel
def checked(x, FORM: tw.Const):
    ring = tw.ring(1, {"row": ((70,), x.dtype)})
    with tw.role(warps=4), ring.take() as slot:
        tw.device_assert(tw.load(slot.row, (0,)) == 0)
    with tw.role(warps=1), ring.put() as slot:
        row = tw.load(x, (tw.block_id(0), 0), (70,))
        if FORM == "scalar":
            tw.device_assert(tw.min(row) >= 0, ODD_TEXT)  # scalar
        else:
            tw.device_assert(row >= 0, f"{row} is negative")  # tile
        tw.store(slot.row, (0,), row)


def one_negative():
    x = np.zeros((3, 70), np.int32)
    x[2, 65] = -7
    return x


def place_of(form):
    lines = Path(__file__).read_text(encoding="utf-8").split("\n")
    return f"{__file__}:{next(number for number, line in enumerate(lines, 1) if line.endswith(f'# {form}'))}: "


FAILURES = {
    "scalar": (ODD_TEXT, ""),
    "tile": ("{} is negative", "block (2, 0, 0) [65]: assertion failed: -7 is negative"),
}


@pytest.mark.parametrize(("form", "target"), [("scalar", "sm_80"), ("tile", "sm_100a")])
def test_a_failed_assertion_raises_in_the_simulator(form, target):
    with pytest.raises(tw.HazardError) as caught, tw.simulate(target):
        checked[3](one_negative(), form)
    [hazard], (message, detail) = caught.value.report.hazards, FAILURES[form]
    assert hazard.message.startswith(f"{place_of(form)}assertion failed in warp 4 lane ")
    assert f"of block (2, 0, 0): {message}" in hazard.message
    assert hazard.message.endswith(detail or message)


@pytest.mark.gpu
@pytest.mark.parametrize("form", FAILURES)
def test_a_failed_assertion_ends_the_kernel_on_a_gpu(form):
    """In a process of its own, as the failure leaves the CUDA context unusable."""
    script = (
        f"import runpy, torch; tests = runpy.run_path({__file__!r});"
        f"tests['checked'][3](torch.from_numpy(tests['one_negative']()).cuda(), {form!r}); torch.cuda.synchronize()"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8", timeout=120)
    message, detail = FAILURES[form]
    assert ended.returncode and "device-side assert triggered" in ended.stderr
    assert ended.stderr.count(f"{place_of(form)}checked: block: [2,0,0]") == 1
    assert f"Assertion `{message}` failed" in ended.stderr
    assert ended.stdout.strip() == detail


def test_refusals(refusal):
    @tw.kernel
    def tensor(x):
        tw.device_print(x)  # here

    @tw.kernel
    def style(x):
        tw.device_print(f"{len(x):.2f}")  # here

    @tw.kernel
    def many(x):
        tw.device_print(*[len(x)] * 25)  # here

    @tw.kernel
    def shapes(x):
        tw.device_assert(tw.arange(4) > 0, f"{tw.arange(3)}")  # here

    @tw.kernel
    def swapped(x):
        tw.device_assert("too short", len(x) > 0)  # here

    @tw.kernel
    def statement(x):
        assert tw.arange(4) < len(x)  # here

    @tw.kernel
    def chosen(x, y):
        first, second = len(x), len(y)
        text = f"{first}" if first > second else f"{second}"  # here
        tw.device_print(text)

    x = tw.spec((4,), tw.float32)
    assert "read it with tw.load first" in refusal(tensor, x)
    assert "cannot format a value as '.2f' | the value is an int64 scalar" in refusal(style, x)
    assert "at most 24 values" in refusal(many, x)
    assert "these shapes do not broadcast" in refusal(shapes, x)
    assert "an asserted condition must be a number, a scalar or a tile" in refusal(swapped, x)
    assert "tw.device_assert" in refusal(statement, x)
    assert "can be chosen at run time" in refusal(chosen, x, x)


def test_every_way_to_make_text(printed):
    @tw.kernel
    def show(n):
        tw.device_print({"n": n}, Span(n, 2), str(n), repr([n]), format(n, "#x"))
        tw.device_print("{} {k:+d}".format("a", k=n), "%s %04d%%" % ("b", n), "-".join(map(str, (n, 1))))  # noqa: UP031

    assert [text for *_, text in printed("sm_90a", show, 1, 42)] == [
        "a +42 b 0042% 42-1",
        "{'n': 42} Span(low=42, high=2) 42 [42] 0x2a",
    ]
