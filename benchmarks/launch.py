"""Times the host's share of a launch of a compiled kernel, beside Triton's and that of one of torch's own ops.

The kernels are tiny, and the GPU is drained between batches, so no launch waits for room in the queue. The contestants
run interleaved, and the median batch is reported. Triton is left out if it is not installed. The last row is the least
that any launch from Python can cost: the driver's call alone, with all its arguments made beforehand.
"""

import argparse
import importlib.util
import itertools
import statistics
import time
from collections.abc import Callable

import torch
from results import Result

import tilewright as tw
from tilewright import ops

SIZE, BLOCK, BATCH = 4096, 1024, 200
BLOCKS, TUNED_BLOCKS = SIZE // BLOCK, (512, 1024)

Launch = Callable[..., object]


@tw.kernel
def add(x, y, out, shift, BLOCK: tw.Const):
    at = (tw.block_id(0) * BLOCK,)
    tw.store(out, at, tw.load(x, at, (BLOCK,)) + tw.load(y, at, (BLOCK,)) + shift)


@tw.kernel
def product(a, b, c):
    for i, j in tw.tiles(tw.cdiv(c.shape[0], 64), tw.cdiv(c.shape[1], 64)):
        x, y = tw.load(a, (i * 64, 0), (64, 64)), tw.load(b, (j * 64, 0), (64, 64))
        tw.store(c, (i * 64, j * 64), tw.dot(x, y.T).to(c.dtype))


def our_adds() -> tuple[Launch, Launch]:
    """Plain and tuned. Each takes x, y, out, the size of out, and shift."""
    tuned = tw.autotune([{"BLOCK": block} for block in TUNED_BLOCKS], progress=False)(add)
    return (
        lambda x, y, out, size, shift: add[BLOCKS](x, y, out, shift, BLOCK=BLOCK),
        lambda x, y, out, size, shift: tuned[lambda BLOCK: SIZE // BLOCK](x, y, out, shift),
    )


def tritons_adds() -> tuple[Launch, Launch]:
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks a kernel's names up in its module

    @triton.jit
    def add(x, y, out, size, shift, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < size) + tl.load(y + at, at < size) + shift, at < size)

    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in TUNED_BLOCKS], key=["size"])(add)
    return (
        lambda x, y, out, size, shift: add[(BLOCKS,)](x, y, out, size, shift, BLOCK=BLOCK),
        lambda x, y, out, size, shift: tuned[lambda c: (SIZE // c["BLOCK"],)](x, y, out, size, shift),
    )


def cases(launch: Launch, tuned: Launch, count: int) -> dict[str, Callable[[], object]]:
    """Each case may be called `count` times."""
    for each in launch, tuned:
        x, y, out = torch.randn(3, SIZE, device="cuda")
        each(x, y, out, SIZE, 0.5)
        torch.testing.assert_close(out, x + y + 0.5)
    memory = torch.empty(SIZE + 16 * count, device="cuda")
    shifts = map(float, itertools.count(1))
    moved = iter([memory[16 * n :][:SIZE] for n in range(count)])
    resized = iter([(memory[: SIZE + 16 * n], SIZE + 16 * n) for n in range(count)])
    return {
        "The same call again": lambda: launch(x, y, out, SIZE, 0.5),
        "A new number each time": lambda: launch(x, y, out, SIZE, next(shifts)),
        "A new address each time": lambda: launch(x, y, next(moved), SIZE, 0.5),
        "A new size each time": lambda: launch(x, y, *next(resized), 0.5),
        "Autotuned, with a grid function": lambda: tuned(x, y, out, SIZE, 0.5),
    }


def cases_with_tensor_maps(count: int) -> dict[str, Callable[[], object]]:
    a, b, c = torch.randn(3, 64, 64, dtype=torch.float16, device="cuda")
    product(a, b, c)
    torch.testing.assert_close(c, a @ b.T, rtol=1e-2, atol=1e-2)
    memory = torch.empty(64 + count, 64, dtype=torch.float16, device="cuda")
    moved = iter([memory[n : n + 64] for n in range(count)])
    resized = iter([memory[: 64 + n] for n in range(count)])
    return {
        "Three tensor maps, the same call again": lambda: product(a, b, c),
        "Three tensor maps, a new address each time": lambda: product(a, b, next(moved)),
        "Three tensor maps, a new size each time": lambda: product(next(resized), b, c),
    }


def other_cases() -> dict[str, Callable[[], object]]:
    x, y, out = torch.randn(3, SIZE, device="cuda")
    a, b = torch.ones(2, 128, 128, device="cuda").to(torch.float8_e4m3fn)
    a_scales, b_scales = torch.ones(128, 1, device="cuda"), torch.ones(1, 1, device="cuda")
    d = torch.zeros(128, 128, dtype=torch.bfloat16, device="cuda")
    ops.fp8_gemm_nt((a, a_scales), (b, b_scales), d)
    torch.testing.assert_close(d, torch.full_like(d, 128))
    bare = add._check(BLOCKS, (x, y, out, 0.5), {"BLOCK": BLOCK}).call.packed()
    vars(bare.try_submit)["owner"] = bare  # the function holds only addresses of its memory
    bare.aim((BLOCKS, 1, 1), torch.cuda.current_stream().cuda_stream)
    assert bare.try_submit() == 0
    torch.testing.assert_close(out, x + y + 0.5)
    return {
        "With `.options(...)` each time": lambda: add.options(warps=4)[BLOCKS](x, y, out, 0.5, BLOCK=BLOCK),
        "`ops.fp8_gemm_nt`, with five tensors": lambda: ops.fp8_gemm_nt((a, a_scales), (b, b_scales), d),
        "`cuLaunchKernelEx` alone": bare.try_submit,
    }


def median_microseconds(runs: dict[tuple[str, str], Callable[[], object]], rounds: int) -> dict[tuple[str, str], float]:
    times: dict[tuple[str, str], list[float]] = {key: [] for key in runs}
    for _ in range(rounds):
        for key, run in runs.items():
            run()  # another case may have pushed this one out of a cache
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(BATCH):
                run()
            times[key].append((time.perf_counter() - start) / BATCH * 1e6)
    torch.cuda.synchronize()
    return {key: statistics.median(each) for key, each in times.items()}


def measure(rounds: int) -> Result:
    """Prints the table, and gives its first row."""
    count = rounds * (BATCH + 1)
    columns = {"Tilewright": cases(*our_adds(), count) | cases_with_tensor_maps(count) | other_cases()}
    if importlib.util.find_spec("triton"):
        columns["Triton"] = cases(*tritons_adds(), count)
    x, y, out = torch.randn(3, SIZE, device="cuda")
    columns["torch.add"] = {"The same call again": lambda: torch.add(x, y, out=out)}
    runs = {(row, column): run for column, rows in columns.items() for row, run in rows.items()}
    times = median_microseconds(runs, rounds)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; µs a launch, medians of {rounds} batches\n")
    print(f"| Three tensors | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row in columns["Tilewright"]:
        cells = [f"{times[row, column]:.1f}" if (row, column) in times else "-" for column in columns]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
    first = {column: 1e-6 * times["The same call again", column] for column in columns}
    return Result(first.pop("Tilewright"), first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a build of torch with CUDA")
    measure(rounds)


if __name__ == "__main__":
    main()
