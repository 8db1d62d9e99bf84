"""RMS normalisation of each row. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def rms_norm_row(x, weight, out, eps, WIDTH: tw.Const):
    """A block holds one whole row in its registers. What lies past the row's end loads as zero, and adds nothing."""
    row = tw.block_id(0)
    values = tw.load(x, (row, 0), (WIDTH,)).to(tw.float32)
    factor = tw.rsqrt(tw.sum(values * values) / x.shape[1] + eps)
    tw.store(out, (row, 0), (values * factor * tw.load(weight, (0,), (WIDTH,))).to(out.dtype))


def rms_norm(x, weight, out, eps=1e-6):
    rms_norm_row[len(x)](x, weight, out, eps, tw.cdiv(x.shape[1], 1024) * 1024)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (x, out), weight = torch.randn(2, 5, 1000, device=device), torch.rand(1000, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        rms_norm(x, weight, out)
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(x, (1000,), weight, 1e-6))
    print(f"rms_norm agrees with torch on {device}")
