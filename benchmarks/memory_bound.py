"""Times the MoE layer's memory-bound parts beside vLLM's and beside a device copy that moves as many bytes.

python benchmarks/memory_bound.py [--vllm FOLDER] [--only WORD ...] [--rounds N]

DeepEP itself is not timed: vLLM's Triton `ep_scatter` and `ep_gather` stand in for it. `ep_scatter` is handed the
experts' counts, and neither zeroes gaps nor carries weights, so it is compared with `permute` without padding.
"""

import functools
from collections.abc import Callable

import torch
from moe import BF16, E4M3, difference, main, random_routing, vllm
from results import Result, floor
from timing import median_seconds

from tilewright import ops

ALIGNMENT = 128
ROUTINGS = {  # tokens, hidden size, top k, experts
    "deepep": (4096, 7168, 6, 256),
    "prefill": (8192, 7168, 8, 256),
    "decode": (128, 7168, 8, 256),
    "qwen3": (1958, 2048, 8, 128),
    "mixtral": (4096, 4096, 2, 8),
}
MATRICES = ((128, 7168), (15664, 768), (8192, 7168))

Run = Callable[[], object]


def compare(name: str, rounds: int, ours: Run, theirs: Run | None, moved: int, is_right: Callable[[], bool]) -> Result:
    source, target = torch.randint(256, (2, max(moved // 32, 1) * 16), dtype=torch.uint8)
    runs = {"ours": ours, "copy": lambda: target.copy_(source)} | ({"vLLM": theirs} if theirs else {})
    seconds = median_seconds(runs, rounds)
    if not is_right():
        raise SystemExit(f"{name}: the result is wrong")
    own = seconds.pop("ours")
    peer = f"{seconds['vLLM'] * 1e6:9.1f} {seconds['vLLM'] / own:6.2f}" if theirs else ""
    print(f"{name:32} {own * 1e6:9.1f} {moved / own / 1e12:5.2f} {seconds['copy'] / own:8.2f} {peer}")
    return Result(own, seconds, floor(moved))


def quantise(name: str, rows: int, columns: int, rounds: int) -> Result:
    x = torch.randn(rows, columns, dtype=BF16)
    ours = functools.partial(ops.per_token_group_quant_fp8, x, 128)
    theirs = functools.partial(vllm("quantization.utils.fp8_utils").per_token_group_quant_fp8, x, 128, use_ue8m0=False)

    def is_right() -> bool:
        return all(torch.equal(a.float(), b.float()) for a, b in zip(ours(), theirs(), strict=True))

    return compare(name, rounds, ours, theirs, x.nbytes + sum(each.nbytes for each in ours()), is_right)


def silu(name: str, rows: int, columns: int, rounds: int) -> Result:
    x, (out, other) = torch.randn(rows, 2 * columns, dtype=BF16), torch.full((2, rows, columns), torch.nan, dtype=BF16)
    ours, theirs = functools.partial(ops.silu_and_mul, out, x), functools.partial(torch.ops._C.silu_and_mul, other, x)
    return compare(name, rounds, ours, theirs, x.nbytes + out.nbytes, lambda: difference(out, other) < 4e-3)


def align(name: str, tokens: int, hidden: int, top_k: int, experts: int, rounds: int) -> Result:
    ids = random_routing("uniform", tokens, top_k, experts)
    ours = functools.partial(ops.moe_align_block_size, ids, 64, experts)
    theirs = functools.partial(vllm("fused_moe.moe_align_block_size").moe_align_block_size, ids, 64, experts)

    def is_right() -> bool:
        (order, owners, length), (other, other_owners, other_length) = ours(), theirs()
        blocks = length.item() // 64  # vLLM promises no order within an expert
        same_routes = torch.equal(order.sort().values, other.sort().values)
        return same_routes and torch.equal(owners[:blocks], other_owners[:blocks]) and torch.equal(length, other_length)

    return compare(name, rounds, ours, theirs, ids.nbytes + sum(each.nbytes for each in ours()), is_right)


def permute(name: str, kind: str, tokens: int, hidden: int, top_k: int, experts: int, rounds: int) -> Result:
    """The time includes sorting the routes."""
    ids, p, pads = random_routing("uniform", tokens, top_k, experts), torch.rand(tokens, top_k), kind != "unpadded"
    x, scales = torch.randn(tokens, hidden).to(BF16 if kind == "bf16" else E4M3), torch.rand(tokens, hidden // 128)
    options = {"num_experts": experts, "expert_alignment": ALIGNMENT, "do_zero_padding": pads}
    ours = functools.partial(ops.permute, x if kind == "bf16" else (x, scales), ids, p, **options)
    (out, _, handle), theirs = ours(), None
    data, counts = out if kind == "bf16" else out[0], handle.num_unaligned_recv_tokens_per_expert
    if not pads:
        scratch = *map(torch.empty_like, (counts, *out)), counts.new_empty(len(data)), torch.empty_like(ids)
        theirs = functools.partial(vllm("fused_moe.deep_gemm_utils").ep_scatter, x, scales, ids, counts, None, *scratch)
    written = (counts + -counts % (ALIGNMENT if pads else 1)).sum().item()
    moved = (tokens + written) * (x[0].nbytes + (0 if kind == "bf16" else scales[0].nbytes))

    def is_right() -> bool:
        return all(torch.equal(data.view(torch.uint8)[rows], x.view(torch.uint8)) for rows in handle.slots.T)

    return compare(name, rounds, ours, theirs, moved, is_right)


def combine(name: str, tokens: int, hidden: int, top_k: int, experts: int, rounds: int) -> Result:
    ids, p = random_routing("uniform", tokens, top_k, experts), torch.rand(tokens, top_k)
    out = torch.full((tokens, hidden), torch.nan, dtype=BF16)
    y, _, handle = ops.permute(out, ids, num_experts=experts, expert_alignment=ALIGNMENT)
    ours = functools.partial(ops.combine, y.normal_(), handle, route_weights=p)
    theirs = functools.partial(vllm("fused_moe.deep_gemm_utils").ep_gather, y, ids, p, handle.slots, None, out)
    return compare(name, rounds, ours, theirs, (top_k + 1) * out.nbytes, lambda: difference(ours()[0], out) < 1e-3)


def cases() -> dict[str, Callable[[int], Result]]:
    listed: list[tuple[Callable[..., Result], str, tuple[object, ...]]] = []
    listed += [(case, "{}x{}".format(*shape), shape) for case in (quantise, silu) for shape in MATRICES]
    listed += [(case, name, sizes) for case in (align, combine) for name, sizes in ROUTINGS.items()]
    for kind in ("fp8", "bf16", "unpadded"):
        listed += [(permute, f"{kind} {name}", (kind, *sizes)) for name, sizes in ROUTINGS.items()]
    return {(name := f"{case.__name__} {label}"): functools.partial(case, name, *rest) for case, label, rest in listed}


if __name__ == "__main__":
    main(__doc__, f"{'':32} {'ours, us':>9}  TB/s  of copy {'vLLM, us':>9}  speed", cases())
