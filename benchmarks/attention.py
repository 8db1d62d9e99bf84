"""Times attention beside cuDNN, FlashAttention-2, 3 and 4, compiled FlexAttention and a device copy.

python benchmarks/attention.py [--quick] [--only WORD ...] [--rounds N]

A peer that is not installed is left out. `--quick` runs a few cases, with no peer that has to be compiled. Each line
ends with the relative distance of our result from the first peer's, or for decoding from torch's for one sequence.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timing import Runs, median_seconds
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw
from tilewright import ops

TOKENS, HIDDEN = 32768, 2048  # of a batch, as in FlashAttention's own benchmarks
BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FA2": SDPBackend.FLASH_ATTENTION}
PACKAGES = {"FA3": "fa3_fwd_interface", "FA4": "flash_attn.cute.interface"}
QUICK = (
    "forward 64 4096 causal", "forward 128 1024 causal", "forward 128 8192 causal", "forward 128 8192 full",
    "forward 256 4096 causal", "backward 64 4096 causal", "backward 128 4096 causal", "decode 1", "decode 16",
    "decode 256", "mla 16", "mla 128", "flex documents", "flex alibi", "flex window",
)  # fmt: skip


class Case(NamedTuple):
    ours: Callable[[], torch.Tensor]
    peers: Callable[[set[str]], Runs]  # given the names of those to leave out
    flops: float
    moved: float = 0  # bytes, if memory bounds it
    expected: Callable[[], torch.Tensor] | None = None  # of the first sequence, if no peer computes the same


def normal(*shape: int, grad: bool = False) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, requires_grad=grad)


def rivals(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, without: set[str]) -> Runs:
    def by_torch(back_end: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(back_end):
            heads_first = (each.transpose(1, 2) for each in (q, k, v))
            return scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)

    def by_package(function: Callable[..., Any]) -> torch.Tensor:
        result = function(q, k, v, causal=causal)
        return result[0] if isinstance(result, tuple) else result

    runs: Runs = {name: functools.partial(by_torch, back_end) for name, back_end in BACK_ENDS.items()}
    for name in PACKAGES.keys() - without:
        with contextlib.suppress(ImportError):
            runs[name] = functools.partial(by_package, importlib.import_module(PACKAGES[name]).flash_attn_func)
    return {name: run for name, run in runs.items() if name not in without}


def forward_pass(size: int, length: int, causal: bool) -> Case:
    q, k, v = (normal(TOKENS // length, length, HIDDEN // size, size) for _ in range(3))
    ours, flops = lambda: ops.flash_attn_func(q, k, v, causal=causal), 4 * TOKENS * length * HIDDEN / (1 + causal)
    return Case(ours, functools.partial(rivals, q, k, v, causal), flops)


def backward_pass(size: int, length: int, causal: bool, deterministic: bool = True) -> Case:
    *inputs, grad = (normal(TOKENS // length, length, HIDDEN // size, size, grad=True) for _ in range(4))

    def through(out: Any) -> Callable[[], torch.Tensor]:
        return lambda: torch.autograd.grad(out, inputs, grad, retain_graph=True)[1]

    def peers(without: set[str]) -> Runs:
        without = without | {"FA3"} | ({"cuDNN", "FA4"} if size > 128 else set())
        return {name: through(run()) for name, run in rivals(*inputs, causal, without).items()}

    ours = through(ops.flash_attn_func(*inputs, causal=causal, deterministic=deterministic))
    return Case(ours, peers, 10 * TOKENS * length * HIDDEN / (1 + causal))


def copying(moved: int) -> Callable[[set[str]], Runs]:
    def peers(without: set[str]) -> Runs:
        source, target = torch.empty((2, moved // 2), dtype=torch.uint8, device="cuda")
        return {"copy": lambda: target.copy_(source)}

    return peers


def first_sequence(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, pages: torch.Tensor, length: int) -> torch.Tensor:
    keys, values = (cache[pages[0]].flatten(0, 1)[:length].transpose(0, 1).float() for cache in (k, v))
    grouped = q[0, 0].float().unflatten(0, (len(keys), -1))
    return ((grouped @ keys.mT / q.shape[-1] ** 0.5).softmax(-1) @ values).flatten(0, 1)[None, None]


def decoding(batch: int) -> Case:
    """Llama 3 8B's heads, pages of 16, and lengths from a quarter of the longest up."""
    longest = 32768 if batch <= 4 else 8192 if batch <= 64 else 4096
    lengths = [longest - (i * 7919) % (longest * 3 // 4) for i in range(batch)]
    pages = torch.randperm(batch * longest // 16, dtype=torch.int32).view(batch, -1)
    q, (k, v) = normal(batch, 1, 32, 128), (normal(pages.numel(), 16, 8, 128) for _ in range(2))
    moved, seqlens = sum(lengths) * 2 * 8 * 128 * 2, torch.tensor(lengths, dtype=torch.int32)
    ours = functools.partial(ops.flash_attn_with_kvcache, q, k, v, cache_seqlens=seqlens, block_table=pages)
    expected = functools.partial(first_sequence, q, k, v, pages, longest)
    return Case(ours, copying(moved), sum(lengths) * 4 * 32 * 128, moved, expected)


def latent_decoding(heads: int, batch: int = 128, length: int = 8192) -> Case:
    pages = torch.randperm(batch * length // 64, dtype=torch.int32).view(batch, -1)
    q, cache = normal(batch, 1, heads, 576), normal(pages.numel(), 64, 1, 576)
    lengths = torch.full((batch,), length, dtype=torch.int32)
    return Case(
        lambda: ops.flash_mla_with_kvcache(q, cache, pages, lengths, 512)[0],
        copying(cache.nbytes),
        2 * batch * length * heads * (576 + 512),
        cache.nbytes,
        functools.partial(first_sequence, q, cache, cache[..., :512], pages, length),
    )


def in_document(b: Any, h: Any, q: Any, kv: Any, documents: Any) -> Any:
    return (documents[q] == documents[kv]) & (q >= kv)


def in_window(b: Any, h: Any, q: Any, kv: Any, *_: Any) -> Any:
    return (q >= kv) & (q - kv <= 1024)


def in_order(b: Any, h: Any, q: Any, kv: Any, *_: Any) -> Any:
    return q >= kv


def alibi(score: Any, b: Any, h: Any, q: Any, kv: Any, slopes: Any) -> Any:
    return score + slopes[h] * (kv - q)


def flexible(mask: Callable[..., Any], score: Callable[..., Any] | None = None, length: int = 8192) -> Case:
    q, k, v = (normal(TOKENS // length, 16, length, 128) for _ in range(3))
    places, slopes = torch.arange(length), torch.exp2(-torch.arange(1, 17) / 2)
    documents = (places**0.5 / 11).int()
    blocks = ops.create_block_mask(mask, None, None, length, length, q.device, aux_tensors=[documents])

    def peers(without: set[str]) -> Runs:
        if "FlexAttention" in without:
            return {}
        theirs = flex_attention.create_block_mask(
            lambda b, h, q, kv: mask(b, h, q, kv, documents), None, None, length, length
        )
        changed = score and (lambda s, b, h, q, kv: score(s, b, h, q, kv, slopes))
        compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
        return {"FlexAttention": lambda: compiled(q, k, v, changed, theirs)}

    visible = 0 if q.is_meta else mask(0, 0, places[:, None], places, documents).sum().item()
    ours = functools.partial(ops.flex_attention, q, k, v, score, blocks, aux_tensors=[slopes] if score else [])
    return Case(ours, peers, 4 * len(q) * HIDDEN * visible)


def cases() -> dict[str, Callable[[], Case]]:
    listed: dict[str, Callable[[], Case]] = {}
    with_atomics = functools.partial(backward_pass, deterministic=False)
    for name, make in ("forward", forward_pass), ("backward", backward_pass), ("atomic-backward", with_atomics):
        for size, length, causal in itertools.product((64, 128, 256), (1024, 4096, 8192, 16384), (True, False)):
            title = f"{name} {size} {length} {'causal' if causal else 'full'}"
            listed[title] = functools.partial(make, size, length, causal)
    listed |= {f"decode {batch}": functools.partial(decoding, batch) for batch in (1, 4, 16, 64, 256)}
    listed |= {f"mla {heads}": functools.partial(latent_decoding, heads) for heads in (16, 128)}
    flex = {"documents": (in_document,), "alibi": (in_order, alibi), "window": (in_window,)}
    return listed | {f"flex {name}": functools.partial(flexible, *functions) for name, functions in flex.items()}


def measure(name: str, case: Case, options: argparse.Namespace) -> float | None:
    """Prints a line, and gives our speed as a multiple of the fastest peer's."""
    peers = case.peers({"FA2", "FA4", "FlexAttention"} if options.quick else set())
    seconds = median_seconds({"ours": case.ours} | peers, options.rounds)
    work, unit = (case.moved / 1e9, "GB/s") if case.moved > case.flops / 200 else (case.flops / 1e12, "TFLOP/s")
    speed = min(seconds[peer] for peer in peers) / seconds["ours"] if peers else None
    line = f"{name:26} {seconds['ours'] * 1e6:7.0f} us {f'{speed:.2f}' if speed else '':4} {unit:7}"
    line += "".join(f"  {who} {work / time:.0f}" for who, time in seconds.items())
    if reference := case.expected or next(iter(peers.values()), None):
        expected = reference().float()
        line += f"  off by {(case.ours()[: len(expected)] - expected).norm() / expected.norm():.0e}"
    print(line, flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", nargs="+", default=[], help="words that a case's name must have")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    chosen = [
        (name, make)
        for name, make in cases().items()
        if set(options.only) <= set(name.split()) and (name in QUICK or not options.quick)
    ]

    def workload(number: int) -> None:
        with torch.device("meta"), torch.autograd.set_multithreading_enabled(False):
            chosen[number][1]().ours()

    tw.precompile(workload, range(len(chosen)), progress=False).install()
    speeds: dict[str, list[float]] = {}
    for name, make in chosen:
        with torch.device("cuda"):
            case = make()
        if speed := measure(name, case, options):
            speeds.setdefault(name.split()[0], []).append(speed)
    for kind, found in speeds.items():
        print(f"{kind}: geometric mean {statistics.geometric_mean(found):.2f}, least {min(found):.2f}")


if __name__ == "__main__":
    main()
