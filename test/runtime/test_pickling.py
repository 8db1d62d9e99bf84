"""Kernels are copied and pickled as functions are."""

import copy
import pickle

import numpy as np
import pytest

import tilewright as tw


def fill(out, VALUE: tw.Const = 7):
    out[0] = VALUE


@tw.kernel(warps=1)
def decorated(out):
    out[0] = 7


@tw.autotune([tw.Config({"VALUE": 7}, warps=2)], key=lambda out: len(out))
@tw.kernel
def tuned(out, VALUE: tw.Const = 7):
    out[0] = VALUE


@pytest.mark.parametrize(
    "make",
    [
        lambda: decorated,
        lambda: decorated.options(warps=2, target="sm_80"),
        lambda: tuned,
        lambda: tuned.kernel,
        lambda: tuned.options(target="sm_80"),
        lambda: tw.kernel(fill, warps=1),
        lambda: tw.autotune([tw.Config({"VALUE": 7}, warps=1)])(tw.kernel(fill)),
        lambda: decorated.compile(tw.spec(1, tw.int32)),
    ],
    ids=["kernel", "options", "tuned", "inside tuned", "tuned options", "wrapped", "wrapped tuned", "built"],
)
def test_a_copy_launches(make):
    kernel, out = make(), np.zeros(1, np.int32)
    again = pickle.loads(pickle.dumps(kernel))
    with tw.simulate():
        again[1](out)
    assert out.item() == 7 and type(again) is type(kernel)
    assert isinstance(kernel, tw.Built) or again._options == kernel._options
    assert copy.deepcopy([kernel])[0] is copy.copy(kernel) is kernel


def test_a_kernel_at_the_top_of_a_module_is_itself_again():
    assert pickle.loads(pickle.dumps([decorated, tuned])) == [decorated, tuned]


def test_a_stream_cannot_be_pickled():
    with pytest.raises(pickle.PicklingError, match="is bound to a stream"):
        pickle.dumps(decorated.options(stream=5))
