import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from moe_reference import BF16, E4M3, assert_rows_close, assert_same_bits, layer_problem, padded
from torch import distributed

from tilewright.ops.moe import expert_parallel_experts, fused_experts

RANKS, LOCAL = 2, 2
CASES = [  # the routing, the tokens of each rank, and how the messages are sized
    ("holes", (7, 4), {"num_max_tokens_per_rank": 8}),
    ("holes", (7, 4), {"do_cpu_sync": True}),
    ("uniform", (0, 3), {"num_max_tokens_per_rank": 8}),
    ("one expert", (3, 0), {"do_cpu_sync": True}),
]


def run_ranks(folder, calls=((),) * RANKS, steps=((),) * RANKS):
    """Each rank's results of its `calls`, and gradients of its training `steps`."""
    processes = []
    for rank in range(RANKS):
        torch.save(calls[rank], folder / f"calls{rank}")
        torch.save(steps[rank], folder / f"steps{rank}")
        command = [sys.executable, Path(__file__).with_name("one_rank.py"), folder, str(rank), str(RANKS)]
        processes.append(subprocess.Popen(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}))
    try:
        assert [process.wait(600) for process in processes] == [0] * RANKS
    finally:
        for process in processes:
            process.kill()
    return [[torch.load(folder / f"{name}{rank}") for rank in range(RANKS)] for name in ("results", "gradients")]


@pytest.mark.parametrize("cases", [CASES[:1], pytest.param(CASES[1:], marks=pytest.mark.slow)], ids=["first", "rest"])
def test_two_processes_give_the_result_of_one_device(simulation, tmp_path, cases):
    calls, wanted = [[] for _ in range(RANKS)], []
    for kind, tokens, sizing in cases:
        (x, w1, w2, p, ids), scales = layer_problem(sum(tokens), 272, 256, E4M3, kind, experts=RANKS * LOCAL)
        whole = fused_experts(*map(padded, (x, w1, w2)), p, ids, **{name: padded(s) for name, s in scales.items()})
        wanted.append(whole.split(tokens))
        for rank in range(RANKS):
            own_x, own_p, own_ids = (each.split(tokens)[rank].clone() for each in (x, p, ids))
            held = slice(rank * LOCAL, (rank + 1) * LOCAL)
            keywords = {name: each[held].clone() for name, each in scales.items()} | sizing
            calls[rank].append(([own_x, w1[held].clone(), w2[held].clone(), own_p, own_ids], keywords))
    for rank, results in enumerate(run_ranks(tmp_path, calls=calls)[0]):
        for out, parts in zip(results, wanted, strict=True):
            assert_rows_close(out, parts[rank].double(), 2**-8)  # each rank rounds its own partial sum


def exact_step(x, w1, w2, p, ids, gains, grad):
    x, w1, w2, p, gains = leaves = [each.double().requires_grad_() for each in (x, w1, w2, p, gains)]
    gate, up = torch.einsum("th,enh->ten", x * gains, w1).chunk(2, -1)
    shares = ((ids[:, :, None] == torch.arange(len(w1))) * p[:, :, None]).sum(1)
    out = torch.einsum("te,tei,ehi->th", shares, torch.nn.functional.silu(gate) * up, w2)
    dx, dw1, dw2, dp, dgains = torch.autograd.grad(out, leaves, grad.double())
    return out.detach(), dx, dp, dw1, dw2, dgains / RANKS  # FSDP2 averages


@pytest.mark.parametrize(
    "cases",
    [
        [(CASES[1], False)],
        pytest.param([(CASES[0], True), (CASES[2], True), (CASES[2], False)], marks=pytest.mark.slow),
    ],
    ids=["first", "rest"],
)
def test_two_processes_train_with_dtensor_experts_under_fsdp2(tmp_path, cases):
    steps, wanted = [[] for _ in range(RANKS)], []
    for (kind, tokens, sizing), compiles in cases:
        (x, w1, w2, p, ids), _ = layer_problem(sum(tokens), 64, 64, BF16, kind, experts=RANKS * LOCAL)
        gains, grad = torch.full((64,), 2.0, dtype=BF16), torch.randn_like(x)
        wanted.append(exact_step(x, w1, w2, p, ids, gains, grad))
        for rank in range(RANKS):
            own_x, own_p, own_ids, own_grad = (each.split(tokens)[rank].clone() for each in (x, p, ids, grad))
            held = [each.split(LOCAL)[rank].clone() for each in (w1, w2)]
            steps[rank].append((own_x, *held, own_p, own_ids, gains, own_grad, sizing, compiles))
    for first, second, expected in zip(*run_ranks(tmp_path, steps=steps)[1], wanted, strict=True):
        found = [*map(torch.cat, zip(first[:3], second[:3], strict=True)), *first[3:]]
        for actual, exact in zip(found, expected, strict=True):
            assert_rows_close(actual.flatten(), exact.flatten(), 0.015)


@pytest.mark.parametrize(
    ("sizing", "error", "message"),
    [
        ({}, TypeError, "pass num_max_tokens_per_rank or do_cpu_sync"),
        ({"num_max_tokens_per_rank": 4, "do_cpu_sync": True}, TypeError, "pass num_max_tokens_per_rank or do_cpu_sync"),
        ({"num_max_tokens_per_rank": 3}, ValueError, "'num_max_tokens_per_rank' is 3; pass a number from 4"),
        ({"do_cpu_sync": True}, RuntimeError, "call torch.distributed.init_process_group first"),
    ],
)
@pytest.mark.parametrize("trains", [False, True])
def test_wrong_calls_are_refused_before_anything_is_sent(simulation, sizing, error, message, trains):
    x, *others = layer_problem(4, 128, 128, BF16)[0]
    with pytest.raises(error, match=message):
        expert_parallel_experts(x.requires_grad_(trains), *others, **sizing)
    assert not simulation.reports


@pytest.mark.gpu
def test_one_nccl_rank_is_captured_in_a_graph(gpu, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    arguments, scales = layer_problem(21, 272, 256, E4M3, "holes")
    expected = fused_experts(*arguments, **scales)
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        for sizing in ({"do_cpu_sync": True}, {"num_max_tokens_per_rank": 32}):
            assert_same_bits(expert_parallel_experts(*arguments, **scales, **sizing), expected)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = expert_parallel_experts(*arguments, **scales, num_max_tokens_per_rank=32)
        graph.replay()
        assert_same_bits(out, expected)
        graph.reset()  # NCCL does not shut down while a graph holds its work
    finally:
        distributed.destroy_process_group()
