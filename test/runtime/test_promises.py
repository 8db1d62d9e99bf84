"""The simulator tests every `tw.multiple_of`, however the kernel came to it."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(target="sm_90a")
def promising(out, n, USE: tw.Const):
    m = tw.multiple_of(n, 16)  # here
    out[0] = {"kept": m, "folded": m % 16 + n, "none": n}[USE]


HERE = rf"test_promises\.py:{promising.__wrapped__.__code__.co_firstlineno + 2}\b"


def launchable(origin, use, folder):
    if origin == "source":
        return promising
    built = promising.compile(tw.spec((1,), tw.int64), 3, use)
    assert "trap" not in built.ptx
    if origin == "saved":
        built.save(folder / "kernel.twk")
        return tw.Built.load(folder / "kernel.twk")
    return built


@pytest.mark.parametrize(
    ("origin", "use"), [("source", "folded"), ("source", "none"), ("compiled", "kept"), ("saved", "folded")]
)
def test_a_false_promise_is_a_hazard_at_its_line(origin, use, tmp_path):
    kernel, out = launchable(origin, use, tmp_path), np.zeros(1, np.int64)
    with tw.simulate():
        kernel[1](out, 32, use)
        assert out.item() == 32
        with pytest.raises(tw.HazardError, match=HERE):
            kernel[1](out, 3, use)
