import numpy as np
import pytest
import torch
from moe_reference import cdiv, routing

from tilewright.ops.moe import moe_align_block_size


def check(results, ids, block, experts, size, labels=None):
    routes = ids.flatten().cpu()
    order, owners = [], []
    for expert in range(experts):
        own = (routes == expert).nonzero().flatten().tolist()
        order += own + [len(routes)] * (-len(own) % block)
        owners += [expert if labels is None else labels[expert]] * cdiv(len(own), block)
    assert all(each.dtype == torch.int32 for each in results)
    assert results[0].tolist() == order + [len(routes)] * (size - len(order))
    assert results[1].tolist() == owners + [-1] * (cdiv(size, block) - len(owners))
    assert results[2].tolist() == [len(order)]


@pytest.mark.parametrize(
    ("tokens", "top_k", "experts", "kind", "size"),
    [
        (0, 2, 8, "uniform", 0),
        (1, 2, 8, "uniform", 32),
        (4, 1, 1, "uniform", 19),
        (150, 3, 100, "holes", 1950),
        (200, 2, 128, "one expert", 2320),
    ],
)
def test_routes_ascend_within_each_expert(device, tokens, top_k, experts, kind, size):
    ids = routing(kind, tokens, top_k, experts)
    check(moe_align_block_size(ids, 16, experts), ids, 16, experts, size)


def test_many_routes_are_counted_in_a_launch_of_their_own(device, monkeypatch):
    monkeypatch.setattr("tilewright.ops.moe.routing._MOST_RECOUNTED", 100)
    ids = routing("holes", 300, 4, 300).long()[:, 1:]
    ids[5, 0] = (1 << 32) + 3
    check(moe_align_block_size(ids, 3, 300, pad_sorted_ids=True), ids, 3, 300, 1500)


def test_experts_held_elsewhere_keep_their_blocks(device):
    ids, expert_map = routing("holes", 30, 2, 5), torch.tensor([1, 2, -1, 0, -1], dtype=torch.int32)
    results = moe_align_block_size(ids, 16, 5, expert_map, pad_sorted_ids=True)
    check(results, ids, 16, 5, 144, expert_map.tolist())


def test_experts_held_elsewhere_lose_their_routes(device):
    ids, expert_map = routing("holes", 100, 2, 5), torch.tensor([1, 2, -1, 0, -1], dtype=torch.int32)
    *results, kept = moe_align_block_size(ids, 16, 5, expert_map, ignore_invalid_experts=True, return_scatter_idx=True)
    local = torch.where((ids >= 0) & (ids < 5), expert_map[ids % 5], -1)
    check(results, local, 16, 5, 275)
    assert kept.tolist() == [[route if expert >= 0 else -1] for route, expert in enumerate(local.flatten().tolist())]


def test_numpy_arrays_give_numpy_arrays(simulation):
    order, owners, length = moe_align_block_size(np.array([[2, 0], [2, 1]], np.int32), 16, 3)
    assert isinstance(order, np.ndarray)
    assert (order[[0, 16, 32, 33, 34]].tolist(), owners.tolist(), length.tolist()) == (
        [1, 3, 0, 2, 4],
        [0, 1, 2, -1],
        [48],
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"topk_ids": torch.zeros(4, 2)}, TypeError, "'topk_ids' has dtype float32; convert it to int32"),
        (
            {"topk_ids": torch.zeros(4).int()},
            ValueError,
            r"'topk_ids' has shape \(4,\); pass one of rank 2, as \[T, k\]",
        ),
        ({"block_size": 0}, ValueError, "'block_size' is 0"),
        ({"block_size": 1 << 30}, ValueError, "'topk_ids' needs 8589934592 slots"),
        ({"num_experts": 4097}, ValueError, "'num_experts' is 4097; pass a number from 1 to 4096"),
        ({"expert_map": torch.zeros(7).int()}, ValueError, r"'expert_map' has shape \(7,\).*\[8\]"),
        ({"expert_map": torch.zeros(8).int(), "return_scatter_idx": True}, ValueError, "ignore_invalid_experts=True"),
    ],
)
def test_wrong_arguments_are_named_before_anything_is_launched(simulation, change, error, message):
    with pytest.raises(error, match=message):
        moe_align_block_size(**{"topk_ids": torch.zeros(4, 2).int(), "block_size": 16, "num_experts": 8} | change)
    assert not simulation.reports


@pytest.mark.gpu
@pytest.mark.parametrize(("tokens", "experts"), [(1958, 128), (100_000, 256), (3000, 4096)])
def test_large_routings(gpu, allocations, tokens, experts):
    ids = routing("holes", tokens, 8, experts)
    check(moe_align_block_size(ids, 64, experts), ids, 64, experts, tokens * 8 + experts * 63)
