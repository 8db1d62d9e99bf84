"""What only a GPU can show: real sizes, every candidate, offsets past 32 bits, graphs, and bit-equal repeats."""

import pytest
import torch

import tilewright as tw
from tilewright import ops
from tilewright.ops.gemm.candidates import candidates
from tilewright.ops.gemm.cost_model import Workload
from tilewright.ops.gemm.dense_model import DenseGemm, choices
from tilewright.runtime.devices import destination
from tilewright_dialect.targets import Feature

pytestmark = pytest.mark.gpu


def scaled(*shape, span=1):
    *groups, rows, k = shape
    data = torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(torch.float8_e4m3fn)
    return data, torch.rand(*groups, tw.cdiv(rows, span), tw.cdiv(k, 128), device="cuda") + 0.5


def exact(data, scales, span=1):
    rows, k = data.shape[-2:]
    return data.double() * scales.repeat_interleave(span, -2).repeat_interleave(128, -1)[..., :rows, :k]


def poisoned(*shape):
    return torch.full(shape, torch.nan, dtype=torch.bfloat16, device="cuda")


def assert_close(found, expected):
    assert (found.double() - expected).norm() < 3e-3 * expected.norm()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize(("m", "n", "k"), [(4096, 7168, 2048), (4001, 2120, 7185), (128, 4096, 7168)])
def test_ten_large_runs_are_right_and_bit_identical(m, n, k):
    a, b, outs = scaled(m, k), scaled(n, k, span=128), poisoned(10, m, n)
    column_major = torch.empty(a[1].shape[1], tw.cdiv(m, 4) * 4, device="cuda").T[:m].copy_(a[1])
    for run, out in enumerate(outs):
        ops.fp8_gemm_nt((a[0], column_major) if run % 2 else a, b, out)
    assert_close(outs[0], exact(*a) @ exact(*b, 128).T)
    assert all(torch.equal(out, outs[0]) for out in outs)


@pytest.mark.parametrize("share", range(3))
@pytest.mark.parametrize("span", [128, 0])
def test_every_candidate(use_tiling, span, share):
    a, b = scaled(1000, 1424), scaled(5000, 1424, span=128)
    a, b = (a, b) if span else (a[0].bfloat16(), b[0].bfloat16())
    expected = exact(*a) @ exact(*b, 128).T if span else a.double() @ b.double().T
    for tiling in candidates(span, destination({}).target)[share::3]:
        use_tiling(tiling)
        (ops.fp8_gemm_nt if span else ops.bf16_gemm_nt)(a, b, out := poisoned(1000, 5000))
        assert_close(out, expected)


@pytest.mark.parametrize("share", range(4))
def test_every_choice_for_a_deep_gemm_gives_the_same_bits(use_tiling, share):
    _, target, sm_count = destination({})
    if not target.has(Feature.WGMMA):
        pytest.skip("these are Hopper's tilings")
    m, n, k = 333, 392, 5000
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    ops.bf16_gemm_nt(a, b, expected := poisoned(m, n))
    assert_close(expected, a.double() @ b.double().T)
    for choice in list(choices(DenseGemm(Workload(m, n, 2 * k, 0)), target, sm_count))[share::4]:
        use_tiling(*choice)
        ops.bf16_gemm_nt(a, b, out := poisoned(m, n))
        assert torch.equal(out, expected), choice


def test_operands_and_a_result_of_more_than_2_to_the_31_elements():
    m, side = (1 << 20) + 200, 2048
    part, b, out = scaled(1 << 12, side), scaled(side, side, span=128), poisoned(m, side)
    a = [each.repeat(tw.cdiv(m, len(each)), 1)[:m] for each in part]
    a[1][-500:] *= 3
    ops.fp8_gemm_nt(a, b, out)
    for rows in slice(0, 500), slice(-1000, None):
        assert_close(out[rows], exact(a[0][rows], a[1][rows]) @ exact(*b, 128).T)
    ends = torch.tensor([m], dtype=torch.int32, device="cuda")
    expected, out[-1000:] = out[-1000:].clone(), torch.nan
    ops.m_grouped_fp8_gemm_nt_contiguous(a, (b[0][None], b[1][None]), out, ends, use_psum_layout=True)
    assert torch.equal(out[-1000:], expected)


def test_a_graph_follows_the_counts_on_the_device():
    a, b, out = scaled(6, 512, 1024), scaled(6, 2048, 1024, span=128), poisoned(6, 512, 2048)
    counts, graph = torch.zeros(6, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    ops.set_pdl(True)
    ops.m_grouped_fp8_gemm_nt_masked(a, b, out, counts, 200)
    with torch.cuda.graph(graph):
        ops.m_grouped_fp8_gemm_nt_masked(a, b, out, counts, 200)
    counts.copy_(torch.tensor([512, 0, 1, 200, 129, 64]))
    graph.replay()
    is_real = torch.arange(512, device="cuda") < counts[:, None]
    assert_close(out[is_real], (exact(*a) @ exact(*b, 128).mT)[is_real])
    assert out[~is_real].isnan().all()
