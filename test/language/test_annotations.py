import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw


def scaled(tile: tw.Tile, factor: tw.Scalar | float) -> tw.Tile:
    return tile * factor


@tw.kernel
def scale(x: tw.Tensor, bias: tw.Tensor | None, factor: tw.Scalar, out: "tw.Tensor", size: tw.Const[int]) -> None:
    tile: tw.Tile = scaled(tw.load(x, (0,), (size,)), factor)
    tw.store(out, (0,), tile if bias is None else tile + bias[0])


def test_an_annotated_kernel_runs():
    x, out = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    with tw.simulate():
        scale[1](x, None, 3.0, out, 8)
    assert np.array_equal(out, 3 * x)


def test_an_annotation_loads_no_compiler():
    program = "import sys, tilewright as tw; tw.Tile, tw.Scalar, tw.Tensor, tw.ArrayLike; print('mlir' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_an_annotation_is_no_class_to_test_for():
    @tw.kernel
    def asks(x):
        if isinstance(x, tw.Tensor):
            x[0] = 1

    with pytest.raises(tw.CompileError, match=r"tw\.Tensor is only for annotations"):
        asks.options(target="sm_90a").compile(tw.spec(8, tw.float32))
