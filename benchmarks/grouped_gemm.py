"""Times the grouped GEMMs, and the helpers for scales, beside DeepGEMM on the GPU at hand, on the shapes of its tests.

Each group's size is drawn from 0.7 to 1.3 times the nominal one, and rates count real rows only. The method is that of
gemm.py.
"""

import functools
import itertools
import random

import torch
from gemm_cases import Case, Work, exact, main, operand, ours, products, runs_of

MASKED_ROWS = 2048


def sizes(groups: int, nominal: int) -> list[int]:
    generator = random.Random(0)
    return [int(nominal * generator.uniform(0.7, 1.3)) for _ in range(groups)]


def indices(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def kind(span: int) -> str:
    return "fp8" if span else "bf16"


def contiguous(groups: int, m: int, n: int, k: int, span: int = 128, psum: bool = False) -> Case:
    counts = sizes(groups, m)
    *starts, rows = itertools.accumulate((ours.align(count, 128) for count in counts), initial=0)
    parts = [slice(start, start + count) for start, count in zip(starts, counts, strict=True)]
    a, b = operand((rows, k), min(span, 1)), operand((groups, n, k), span)
    d = torch.empty(rows, n, dtype=torch.bfloat16, device="cuda")
    if psum:  # the peer zeroes no gaps on Hopper, so neither is asked to
        layout = indices([part.stop for part in parts])
        options = {"use_psum_layout": True, "ensure_zero_padding": False, "expected_m_for_psum_layout": m}
    else:
        layout, options = (
            indices([x for g, count in enumerate(counts) for x in [g] * count + [-1] * (-count % 128)]),
            {},
        )

    def expected() -> torch.Tensor:
        result = torch.full(d.shape, torch.nan, device="cuda")
        for g, part in enumerate(parts):
            result[part] = exact(a, part) @ exact(b, g).T
        return result

    runs = runs_of(f"m_grouped_{kind(span)}_gemm_nt_contiguous", a, b, d, layout, **options)
    return Case(
        f"{kind(span)}{', psum' * psum}", products(sum(counts), n, k, 1 if span else 2, groups), runs, d, expected
    )


def masked(groups: int, m: int, n: int, k: int, span: int = 128) -> Case:
    counts, rows = sizes(groups, m), max(MASKED_ROWS, 2 * m)
    a, b = operand((groups, rows, k), min(span, 1)), operand((groups, n, k), span)
    d = torch.empty(groups, rows, n, dtype=torch.bfloat16, device="cuda")

    def expected() -> torch.Tensor:
        result = torch.full(d.shape, torch.nan, device="cuda")
        for g, count in enumerate(counts):
            result[g, :count] = exact(a, (g, slice(count))) @ exact(b, g).T
        return result

    runs = runs_of(f"{kind(span)}_m_grouped_gemm_nt_masked", a, b, d, indices(counts), int(1.2 * m))
    return Case(kind(span), products(sum(counts), n, k, 1 if span else 2, groups), runs, d, expected)


def along_k(groups: int, m: int, n: int, k: int, span: int = 1) -> Case:
    ks, d = [ours.align(each, 128) for each in sizes(groups, k)], torch.empty(groups, m, n, device="cuda")
    parts = [[operand((rows, each), span) for each in ks] for rows in (m, n)]
    if span:
        flat = [torch.cat([data.view(-1) for data, _ in side]) for side in parts]
        a, b = zip(flat, [torch.cat([scales.T for _, scales in side]).T for side in parts], strict=True)
    else:
        a, b = (torch.cat([each.T for each in side]).contiguous() for side in parts)
    runs = runs_of(f"k_grouped_{'fp8_gemm_nt' if span else 'bf16_gemm_tn'}_contiguous", a, b, d, ks, indices(ks), d)

    def expected() -> torch.Tensor:
        return torch.stack([exact(left) @ exact(right).T for left, right in zip(*parts, strict=True)]) + 1

    work = products(m, n, sum(ks), 1 if span else 2, output_size=8 * groups)
    return Case(kind(span), work, runs, d, expected, initial=1)


def scale_layout(groups: int, m: int, n: int, k: int) -> Case:
    scales = torch.rand(groups, m, k // 128, device="cuda")
    return Case("scales into columns", Work(), runs_of("get_mn_major_tma_aligned_tensor", scales), None, lambda: scales)


def cast(groups: int, m: int, n: int, k: int, block: str = "token") -> Case:
    x = torch.randn(groups * m, k, dtype=torch.bfloat16, device="cuda")
    height, width = 1 if block == "token" else 128, 1 if block == "channel" else 128
    blocks = x.float().view(-1, height, k // width, width)

    def expected() -> torch.Tensor:
        factors = 1 / (blocks.abs().amax((1, 3), keepdim=True) / 448)
        return (blocks * factors).to(torch.float8_e4m3fn).float().view(x.shape)

    return Case(f"cast for each {block}", Work(), runs_of(f"per_{block}_cast_to_fp8", x, False), None, expected)


LARGE = [(4, 8192, 6144, 7168), (4, 8192, 4096, 2048), (8, 4096, 7168, 3072), (8, 4096, 4096, 4096)]
RAGGED = [
    (*size, *weights) for size in [(32, 192), (6, 1024), (32, 20), (6, 20)] for weights in [(4096, 4096), (7168, 3072)]
]
SUITES = {
    "contiguous": [(contiguous, shape) for shape in LARGE],
    "masked": [(masked, shape) for shape in RAGGED],
    "psum": [(functools.partial(contiguous, psum=True), shape) for shape in [LARGE[1], RAGGED[0], RAGGED[4]]],
    "bf16": [
        (functools.partial(contiguous, span=0), LARGE[1]),
        *((functools.partial(masked, span=0), shape) for shape in [RAGGED[0], RAGGED[4]]),
    ],
    "along-k": [(functools.partial(along_k, span=span), (8, 7168, 2048, 4096)) for span in (1, 0)],
    "helpers": [  # which have no N
        (scale_layout, (1, 4096, 0, 7168)),
        *((functools.partial(cast, block=block), (1, 4096, 0, 7168)) for block in ("token", "channel", "block")),
    ],
}

if __name__ == "__main__":
    main(__doc__, "G, M, N, K", SUITES, {})
