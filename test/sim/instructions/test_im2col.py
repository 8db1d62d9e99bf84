"""Tensor copies in im2col mode, against NumPy's sliding windows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sim_kernels import kinds, run, wait

from tilewright.sim.machine.tensor_map import encode_map

IMAGES = np.arange(1, 1 + 2 * 5 * 7 * 4, dtype=np.uint32).reshape(2, 5, 7, 4)


def load(stride, start, shift):
    """128 pixels, for a 3 x 3 filter with a padding of 1."""
    body = f"""
        @%first mbarrier.init.shared.b64 [%bar], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2048;
        @%first cp.async.bulk.tensor.4d.shared::cta.global.im2col.mbarrier::complete_tx::bytes
            [%tile], [%map, {{0, {start}}}], [%bar], {{{shift[1]}, {shift[0]}}};
        {wait(0)}
        ld.shared.v4.b32 {{%r1, %r2, %r3, %r4}}, [%mine]; st.global.v4.b32 [%my_out], {{%r1, %r2, %r3, %r4}};
    """
    steps, corners, out = (1, stride, stride, 1), ((-1, -1), (-1, -1)), np.zeros((128, 4), np.uint32)
    raw = encode_map(IMAGES.ctypes.data, 2, IMAGES.shape, IMAGES.strides[:-1], (128, 4), 0, False, steps, corners)
    return run(body, out=out, tensor_map=raw, reachable={"images": IMAGES}), out


@pytest.mark.parametrize(("stride", "shift"), [(1, (0, 0)), (1, (2, 1)), (2, (0, 2))])
def test_pixels_wrap_into_the_next_row_and_image_and_padding_is_zero(stride, shift):
    report, out = load(stride, f"{stride - 1}, -1, 0", shift)
    padded = np.pad(IMAGES, [(0, 20), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    assert not report.hazards
    np.testing.assert_array_equal(out, windows[..., shift[0], shift[1]].reshape(-1, 4)[1:129])


def test_the_first_pixel_must_lie_in_the_bounding_box():
    assert kinds(load(1, "-2, 0, 0", (0, 0))[0].hazards) == {"invalid"}
