"""Arguments, grids and options at launch."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw


@tw.kernel(warps=1)
def add(x, y, out, scale=1, BLOCK: tw.Const = 32):
    at = (tw.block_id(0) * BLOCK, 0)
    total = tw.load(x, at, (BLOCK, 4)) + tw.load(y, at, (BLOCK, 4))
    tw.store(out, at, total * scale)


def matrices(rows=40):
    x = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
    return x, x[::-1].copy(), np.zeros_like(x)


@pytest.mark.parametrize(
    "grid",
    [
        3,
        (3,),
        [np.int32(3), 1],
        lambda BLOCK: tw.cdiv(40, BLOCK),
        lambda c: (tw.cdiv(40, c["BLOCK"]),),
        lambda c: 48 // c.BLOCK,
    ],
)
def test_a_grid_is_numbers_or_a_function_of_the_constants(backend, grid):
    x, y, out = matrices()
    backend.launch(add[grid], x, out=out, y=y, BLOCK=16)
    np.testing.assert_array_equal(out, x + y)


def test_an_empty_grid_does_nothing(backend):
    x, y, out = matrices()
    backend.launch(add[2, 0], x, y, out)
    assert not out.any()


def test_each_launch_has_its_own_scalars(backend):
    x, y, out = matrices()
    for scale in (2, 3, 0.5, 0.0, -0.0):
        backend.launch(add[2], x, y, out, scale)
        assert out.tobytes() == ((x + y) * np.float32(scale)).tobytes()


def test_a_written_argument_may_be_identical_to_another(backend):
    @tw.kernel
    def chain(source, target):
        for i in range(1, len(source)):
            tw.store(target, (i, 0), tw.load(source, (i - 1, 0), (1, 64))[:, ::-1] + 1)

    x = np.arange(256, dtype=np.int32).reshape(4, 64)
    backend.launch(chain[1], x, x[:])
    np.testing.assert_array_equal(x[3], np.arange(64)[::-1] + 3)


def test_column_slices_of_one_matrix_share_no_element(backend):
    whole = np.arange(320, dtype=np.float32).reshape(40, 8)
    expected = np.hstack([whole[:, :4], 2 * whole[:, :4]])
    backend.launch(add[2], whole[:, :4], whole[:, :4], whole[:, 4:])
    np.testing.assert_array_equal(whole, expected)


def windows(x):
    return np.lib.stride_tricks.as_strided(x, (8, 4), (8, 4))


def freed():
    tensor = torch.zeros(40, 4)
    tensor.untyped_storage().resize_(0)
    return tensor


def read_only(x):
    x.flags.writeable = False
    return x


BAD_LAUNCHES = [
    (lambda x, y, out: add[2](x, y), TypeError, r"add\(x, y, out, scale, BLOCK\) is not given 'out'"),
    (lambda x, y, out: add[2](x, y, out, 1, 2, 3), TypeError, "takes at most 5 positional arguments but is given 6"),
    (lambda x, y, out: add[2](x, y, out, x=x), TypeError, "is given 'x' twice"),
    (lambda x, y, out: add[2](x, y, warps=4), TypeError, r"has no parameter 'warps'.*use \.options\(\)"),
    (
        lambda x, y, out: add[2](x, [{1.0}], out),
        TypeError,
        r"argument 'y\[0\]' is a set.*annotate the parameter with tw.Const",
    ),
    (lambda x, y, out: add[2](x, y, out, BLOCK=[8]), TypeError, "argument 'BLOCK' is or holds a list"),
    (lambda x, y, out: add[2](x, y.astype(complex), out), TypeError, "argument 'y' has dtype complex128"),
    (lambda x, y, out: add[2](x, y.astype(">f4"), out), TypeError, "argument 'y' has dtype >f4"),
    (lambda x, y, out: add[2](x, y[(None,) * 7], out), ValueError, "argument 'y' has rank 9"),
    (lambda x, y, out: add[2](x, y, out, 2**64), ValueError, "argument 'scale' is the number 18446744073709551616"),
    (lambda x, y, out: add[2](x, tw.spec((4, 4), tw.float32), out), TypeError, "argument 'y' .* serves only compile"),
    (lambda x, y, out: add[2](x[1:], y, x[:-1]), ValueError, "'out' is written, and shares elements with argument 'x'"),
    (lambda x, y, out: add[2](x, y, windows(out)), ValueError, r"'out' is written, and its strides \(2, 1\) repeat"),
    (lambda x, y, out: add[2](x, y, torch.zeros(4).expand(3, 4)), ValueError, "'out' is written, and its strides"),
    (lambda x, y, out: add[2](x, y, read_only(out)), ValueError, "argument 'out' is read-only"),
    (
        lambda x, y, out: add[2](x, freed(), out),
        ValueError,
        "argument 'y' has no memory, as after its storage was freed",
    ),
    (lambda x, y, out: add[2](x, (1j * torch.ones(4, 4)).conj().imag, out), ValueError, "'y' is a negated view"),
    (lambda x, y, out: add[2](x, y, out, 10**5000), ValueError, "argument 'scale' is a number of over 128 bits"),
    (lambda x, y, out: add(x, y, out), TypeError, r"add needs a grid.*add\[blocks\]"),
    (lambda x, y, out: add[1.5](x, y, out), TypeError, "the grid is 1.5"),
    (lambda x, y, out: add[-1](x, y, out), ValueError, r"the grid is \(-1, 1, 1\)"),
    (lambda x, y, out: add[1, 65536](x, y, out), ValueError, "put the longest axis first"),
    (lambda x, y, out: add[1, 1, 1, 1](x, y, out), ValueError, "the grid has 4 extents"),
    (
        lambda x, y, out: add[lambda c: c["BM"]](x, y, out),
        ValueError,
        "asks for 'BM'; the kernel's constants are BLOCK",
    ),
    (lambda x, y, out: add.options(cluster=2)[3](x, y, out), ValueError, "not a whole number of clusters"),
    (lambda x, y, out: add.options(num_warps=4), TypeError, "there is no option 'num_warps'"),
    (lambda x, y, out: add.options(warps=33), ValueError, "warps=33"),
    (lambda x, y, out: add.options(cluster=(4, 4)), ValueError, "at most 8 blocks"),
    (lambda x, y, out: add.options(target="sm_75"), ValueError, "target='sm_75' is not a known target"),
    (lambda x, y, out: add.options(stream="main"), TypeError, "stream='main' is not a stream"),
    (lambda x, y, out: add.options(stream=1 << 64), TypeError, "stream=18446744073709551616 is not a stream"),
    (lambda x, y, out: (add.options(warps=1), add.options(warps=True)), TypeError, "warps=True is not an integer"),
]


@pytest.mark.parametrize(("launch", "kind", "message"), BAD_LAUNCHES, ids=[message for _, _, message in BAD_LAUNCHES])
def test_a_bad_launch_names_its_argument(launch, kind, message):
    with tw.simulate(), pytest.raises(kind, match=message):
        launch(*matrices())


def test_the_simulator_is_never_a_silent_fallback():
    x, y, out = matrices()
    with tw.simulate():
        add[2](x, y, out)
    with pytest.raises(ValueError, match=r"argument 'x' is on the CPU.*with tw\.simulate\(\)"):
        add[2](x, y, out)


def test_the_simulator_takes_cpu_tensors_and_keeps_a_report_of_each_launch():
    x, out = torch.arange(32.0).bfloat16().reshape(4, 8).T, np.zeros((8, 4), ml_dtypes.bfloat16)
    with tw.simulate(target="sm_80", seed=3) as simulation:
        add[1](x, x, out)
        add[1](x, out, out)
    assert [len(report.hazards) for report in simulation.reports] == [0, 0]
    np.testing.assert_array_equal(out.astype(np.float32), 3 * x.float())


def test_a_race_between_blocks_raises():
    @tw.kernel
    def clash(out):
        tw.store(out, (0,), tw.block_id(0))

    with tw.simulate(), pytest.raises(tw.HazardError, match="clash is not safe to run") as caught:
        clash[2](np.zeros(1, np.int64))
    assert [hazard.kind for hazard in caught.value.report.hazards] == ["race"]
