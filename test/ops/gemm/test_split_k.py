"""Dense 16-bit GEMMs whose K is summed in chunks, and the choice of their tiles."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gemm_problems import BF16, Output, Simulated, call, operands

from tilewright import ops
from tilewright.ops.core.tiling import Tiling
from tilewright.ops.gemm import launch, schedulers
from tilewright.ops.gemm.cost_model import Workload
from tilewright.ops.gemm.dense_model import DenseGemm, Storage, choices, choose_dense
from tilewright.ops.gemm.split_k import invariant_chunk
from tilewright.runtime.devices import Destination, destination
from tilewright_dialect.targets import TARGETS

HOPPER = TARGETS["sm_90a"]
SMALL, SWAPPED = Tiling(64, 64, 3, warps=4), Tiling(16, 64, 3, warps=4, depth=2, swapped=True)


def gemm(m, n, k, **fields):
    return DenseGemm(Workload(m, n, 2 * k, 0), **fields)


def test_split_and_serial_chunks_give_the_same_bits(backend, rng, use_tiling):
    """The last chunk is short, and there are more chunks than `add_partials` loads at once."""
    (a, b), results = operands(rng, (20, 1160), (70, 1160), 0), []
    for choice in (replace(SMALL, cluster=(1, 2)), 128, True), (SWAPPED, 128, False), (SWAPPED, 0, False):
        use_tiling(*choice)
        call(backend, ops.bf16_gemm_nt, a, b, out := Output((20, 70), np.float32))
        out.check(a.exact @ b.exact.T)
        results.append(out.d)
    assert [np.array_equal(each, results[0]) for each in results[1:]] == [True, False]


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "in_place"), [("sm_90a", True), ("sm_80", False), ("sm_100a", False)])
def test_c_is_added_once_to_a_split_gemm(rng, use_tiling, target, in_place):
    use_tiling(Tiling(128, 64, 3) if target == "sm_100a" else SMALL, 128, True)
    (a, b), out = operands(rng, (24, 200), (72, 200), 0), Output((24, 72))
    c = out.d if in_place else np.empty((24, 72), BF16)
    c[...] = 16 * rng.standard_normal(c.shape)
    expected = c.astype(np.float64) + a.exact @ b.exact.T
    call(Simulated(target), ops.bf16_gemm_tn, a.transposed(), b.transposed(), out, c=c)
    out.check(expected)


@pytest.mark.parametrize(("n", "k"), [(256, 65536), (1024, 12296), (8, 4096), (2048, 1 << 20), (4096, 4096)])
@pytest.mark.parametrize("may_split", [True, False])
def test_the_chunks_do_not_depend_on_m(n, k, may_split):
    for m in 1, 300, 100_000:
        found = list(choices(gemm(m, n, k, may_split=may_split), HOPPER, 132))
        assert {each.chunk for each in found} == {invariant_chunk(n, k)}
        assert all(each.chunk % (64 * each.tiling.depth) == 0 and each.is_split <= may_split for each in found)


def test_the_split_points_are_those_that_the_manual_gives():
    sizes = [(256, 65536), (2048, 10240), (2048, 10232), (128, 4088), (128, 4096), (4104, 1 << 20)]
    assert [invariant_chunk(*each) for each in sizes] == [4096, 2560, 0, 0, 1024, 0]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_only_few_tiles_are_split(target):
    assert [choose_dense(gemm(m, 256, 65536), target, 132).is_split for m in (256, 65536)] == [True, False]


def test_tiles_suit_the_rows_and_their_alignment():
    assert choose_dense(gemm(304, 4096, 4096), HOPPER, 132).tiling.rows != 128
    aligned, unaligned = (gemm(1024, 4096, 4104, a=each, b=each) for each in (Storage(128), Storage(16)))
    assert [choose_dense(each, HOPPER, 132).tiling.blocks for each in (aligned, unaligned)] == [1, 2]


@pytest.fixture
def plan_for(monkeypatch):
    monkeypatch.setattr(launch, "destination", lambda arrays: Destination(0, HOPPER, 132))

    def plan(a, b, axes=("MK", "NK")):
        sizes = dict(zip("".join(axes), (*a.shape, *b.shape), strict=True))
        tensors = a, None, b, None, None, a.new_empty(sizes["M"], sizes["N"]), None
        made = launch.make_plan(launch.Form(schedulers.dense, *axes, "MN", 0), tensors)
        return made.arguments(tensors)

    return plan


def test_without_batch_invariance_k_is_split_as_suits_m(plan_for):
    def chunks():
        b = torch.empty(512, 32768, dtype=torch.bfloat16)
        return [plan_for(b.new_empty(m, 32768), b)[-1] for m in (16, 8192)]

    assert chunks() == [4096, 4096]
    ops.set_batch_invariant(False)
    few, many = chunks()
    assert (ops.get_batch_invariant(), few > 0, many) == (False, True, None)


def test_an_unaligned_operand_is_copied_without_transposing_it(plan_for):
    a, b = torch.randn(16, 601).bfloat16(), torch.randn(16, 9).bfloat16()
    given = plan_for(a, b, ("KM", "KN"))
    assert (given[0].stride(), given[2].stride()) == ((1, 640), (1, 16))
    assert torch.equal(given[0], a.T) and torch.equal(given[2], b.T)


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "k"), [(264, 20008), (1024, 12288)])
def test_a_row_has_the_same_bits_in_any_batch(gpu, n, k):
    if destination({}).target != HOPPER:
        pytest.skip("only Hopper has this promise")
    torch.manual_seed(0)
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (20000, n))
    ops.bf16_gemm_nt(a, b, whole := a.new_empty((len(a), n), dtype=torch.float32))
    assert (whole - a.double() @ b.double().T).norm() < 1e-4 * whole.norm()
    for m in 1, 30, 300, 1500:
        ops.bf16_gemm_nt(a[:m], b, part := torch.empty_like(whole[:m]))
        assert torch.equal(part, whole[:m])
