"""A cumulative sum in one pass, by decoupled look-back. Runs on a GPU if torch has one, or else in the simulator."""

import contextlib

import torch

import tilewright as tw

OWN, RUNNING = 1, 2  # a tile has published the sum of its own elements, or also of all before them


@tw.kernel(warps=16)
def look_back(x, states, own_sums, running_sums, out, BLOCK: tw.Const = 32768, WINDOW: tw.Const = 32):
    """Each tile adds up the sums of those before it, as far back as the nearest that knows its running sum."""
    for tile in tw.tiles(len(states)):
        values = tw.load(x, (tile * BLOCK,), (BLOCK,))
        own_sums[tile] = total = tw.sum(values)
        tw.signal(states, (tile,), OWN)
        sums = tw.cumsum(values)

        before, end = 0.0, tile
        while end > 0:
            start = end - WINDOW
            found, places = tw.wait(states, (start,), (WINDOW,), at_least=OWN), start + tw.arange(WINDOW)
            nearest = tw.max(tw.where(found == RUNNING, places, -1))  # at -1, a load gives zero
            later = tw.where(places > nearest, tw.load(own_sums, (start,), (WINDOW,)), 0.0)
            before += running_sums[nearest] + tw.sum(later)
            end = start if nearest < 0 else 0

        running_sums[tile] = before + total
        tw.signal(states, (tile,), RUNNING)
        tw.store(out, (tile * BLOCK,), before + sums)


def cumsum(x, out, block=32768):
    """For float32. How far a tile looks back depends on timing, so the last bits may differ between runs."""
    states = x.new_zeros(tw.cdiv(len(x), block), dtype=torch.int32)
    look_back(x, states, x.new_empty(len(states)), x.new_empty(len(states)), out, block)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randint(-8, 9, (100_000,), device=device).float()
    out = torch.empty_like(x)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        cumsum(x, out)
    torch.testing.assert_close(out, x.cumsum(0))
    print(f"cumsum agrees with torch on {device}")
