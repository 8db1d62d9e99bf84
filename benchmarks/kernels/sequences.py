"""Scans and convolutions."""

import torch
from benchmarks.kernels.cases import FLAT_CONFIGS, Problem, blank, case, configs, normal
from torch.nn import functional

import tilewright as tw


@tw.kernel
def running_sum(x, out, BLOCK: tw.Const):
    row, carry = tw.block_id(0), 0.0
    for start in range(0, x.shape[1], BLOCK):
        values = tw.load(x, (row, start), (BLOCK,))
        tw.store(out, (row, start), tw.cumsum(values, 0) + carry)
        carry += tw.sum(values)


@case(
    running_sum,
    FLAT_CONFIGS,
    friendly={"rows": 2048, "width": 8192},
    awkward={"width": 10001},
    small={"rows": 2, "width": 2048},
)
def _(rows, width):
    x, out = torch.randn(rows, width), blank(rows, width, dtype=torch.float32)
    return Problem((rows,), (x, out), {out: x.cumsum(1)})


@tw.kernel
def gated_recurrence(x, gates, out, BLOCK: tw.Const):
    """`h = g * h + (1 - g) * x` along the time axis of [batch, time, width]."""
    batch, start = tw.block_id(1), tw.block_id(0) * BLOCK
    state = tw.zeros((BLOCK,))
    for time in tw.range(x.shape[1], stages=4):
        gate = tw.sigmoid(tw.load(gates, (batch, time, start), (BLOCK,)).to(tw.float32))
        state = gate * state + (1 - gate) * tw.load(x, (batch, time, start), (BLOCK,))
        tw.store(out, (batch, time, start), state.to(out.dtype))


@case(
    gated_recurrence,
    configs("BLOCK warps", (256, 4), (128, 2), (256, 1)),
    friendly={"batch": 64, "length": 128, "width": 4096},
    awkward={"length": 131, "width": 2568},
    small={"batch": 1, "length": 8, "width": 256},
)
def _(batch, length, width):
    x, gates, out = normal(batch, length, width), normal(batch, length, width), blank(batch, length, width)
    states = [torch.zeros(batch, width)]
    for new, gate in zip(x.float().unbind(1), gates.float().sigmoid().unbind(1), strict=True):
        states.append(new.lerp(states[-1], gate))
    return Problem(lambda c: (tw.cdiv(width, c["BLOCK"]), batch), (x, gates, out), {out: torch.stack(states[1:], 1)})


@tw.kernel
def causal_conv1d(x, weight, out, TAPS: tw.Const, BC: tw.Const, BT: tw.Const):
    """Depthwise over [batch, channels, time], and then SiLU."""
    batch, channel, time = tw.block_id(2), tw.block_id(1) * BC, tw.block_id(0) * BT
    total = tw.zeros((BC, BT))
    for tap in tw.static_range(TAPS):
        values = tw.load(x, (batch, channel, time + tap - (TAPS - 1)), (BC, BT)).to(tw.float32)
        total += values * tw.load(weight, (channel, tap), (BC, 1))
    tw.store(out, (batch, channel, time), (total * tw.sigmoid(total)).to(out.dtype))


@case(
    causal_conv1d,
    configs("BC BT warps", (4, 256, 4), (32, 64, 4), (2, 1024, 4)),
    friendly={"batch": 4, "channels": 4096, "length": 2048, "channels_last": False},
    awkward={"channels": 3080, "length": 2001, "channels_last": True},
    small={"batch": 1, "channels": 32, "length": 256},
)
def _(batch, channels, length, channels_last):
    x = normal(batch, length, channels).mT if channels_last else normal(batch, channels, length)
    weight, out = normal(channels, 4), torch.full_like(x, torch.nan)
    padded = functional.pad(x.float(), (3, 0))
    expected = functional.silu(sum(padded[..., tap : tap + length] * weight[:, tap, None] for tap in range(4)))
    return Problem(
        lambda c: (tw.cdiv(length, c["BT"]), tw.cdiv(channels, c["BC"]), batch), (x, weight, out, 4), {out: expected}
    )


@tw.kernel
def conv3x3(x, weight, out, BH: tw.Const, BN: tw.Const, STAGES: tw.Const, BW: tw.Const = 16, BK: tw.Const = 64):
    """An implicit GEMM over [images, height, width, channels]. `weight` is [filters, 9, channels]."""
    top, left = divmod(tw.block_id(1), tw.cdiv(x.shape[2], BW))
    image, top, left, first = tw.block_id(2), top * BH, left * BW, tw.block_id(0) * BN
    acc = tw.zeros((BH * BW, BN))
    for step in tw.range(9 * tw.cdiv(x.shape[3], BK), stages=STAGES):
        tap, channel = step % 9, step // 9 * BK
        patch = tw.load(x, (image, top + tap // 3 - 1, left + tap % 3 - 1, channel), (BH, BW, BK))
        acc = tw.dot(patch.reshape(BH * BW, BK), tw.load(weight[:, tap], (first, channel), (BN, BK)).T, acc)
    tw.store(out, (image, top, left, first), acc.reshape(BH, BW, BN).to(out.dtype))


@case(
    conv3x3,
    configs("BH BN STAGES warps", (8, 128, 3, 8), (8, 128, 3, 4), (8, 256, 3, 8)),
    friendly={"images": 16, "side": 64, "channels": 256, "filters": 256},
    awkward={"side": 57, "channels": 160, "filters": 208},
    small={"images": 1, "side": 8, "channels": 64, "filters": 128},
)
def _(images, side, channels, filters):
    x, weight = normal(images, side, side, channels), normal(filters, 9, channels)
    out, padded = blank(images, side, side, filters), functional.pad(x.float(), (0, 0, 1, 1, 1, 1))
    taps = [padded[:, row : row + side, column : column + side] for row in range(3) for column in range(3)]
    expected = torch.cat(taps, 3) @ weight.float().flatten(1).T
    return Problem(
        lambda c: (tw.cdiv(filters, c["BN"]), tw.cdiv(side, c["BH"]) * tw.cdiv(side, 16), images),
        (x, weight, out),
        {out: expected},
    )
