"""Times the compiler on kernels of one to ten FP8 GEMMs in a row, to show how it grows with a kernel. Needs no GPU."""

import argparse
import os
import time

import tilewright as tw

TILE = 64  # so that ten GEMMs' rings fit in shared memory


def gemms(a, a_scales, b, b_scales, out, COUNT: tw.Const):
    for i, j in tw.tiles(tw.cdiv(out.shape[1], TILE), tw.cdiv(out.shape[2], TILE)):
        for g in tw.static_range(COUNT):
            acc = tw.zeros((TILE, TILE), tw.float32)
            for k in tw.range(tw.cdiv(a.shape[2], TILE), stages=2):
                x = tw.load(a[g], (i * TILE, k * TILE), (TILE, TILE))
                y = tw.load(b[g], (j * TILE, k * TILE), (TILE, TILE))
                scales = tw.load(a_scales[g], (i * TILE, k), (TILE, 1)) * tw.load(b_scales[g], (j, k))
                acc += tw.dot(x, y.T) * scales
            tw.store(out[g], (i * TILE, j * TILE), acc.to(out.dtype))


def compiled(count: int, target: str) -> tuple[float, int]:
    """The CPU seconds from the source to PTX, and the lines of that."""
    data, scales, out = (tw.spec((10, 512, 512), dtype) for dtype in (tw.float8_e4m3fn, tw.float32, tw.bfloat16))
    start = time.process_time()
    built = tw.kernel(target=target)(gemms).compile(data, scales, data, scales, out, count)
    return time.process_time() - start, built.ptx.count("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="sm_90a")
    target = parser.parse_args().target
    os.environ["TILEWRIGHT_CACHE_MIB"] = "0"
    print(f"| GEMMs, for {target} | Lines of PTX | CPU seconds, best of three | For each GEMM |\n" + "|---" * 4 + "|")
    for count in (1, 2, 5, 10):
        seconds, lines = min(compiled(count, target) for _ in range(3))
        print(f"| {count} | {lines} | {seconds:.2f} | {seconds / count:.2f} |", flush=True)


if __name__ == "__main__":
    main()
