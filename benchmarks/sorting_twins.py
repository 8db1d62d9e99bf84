"""Triton's side of the sorting and sampling cases in constructs.py."""

import torch
import triton
import triton.language as tl


@triton.jit
def sort_row(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.sort(tl.load(x + at)))


@triton.jit
def best_of_part(logits, best, vocabulary, K: tl.constexpr, PART: tl.constexpr):
    """A word holds a bfloat16 logit, as a key that sorts, above its place in the part."""
    part, row, places = tl.program_id(0), tl.program_id(1), tl.arange(0, PART)
    columns = part * PART + places
    bits = tl.load(logits + row * vocabulary + columns, columns < vocabulary, float("-inf")).to(tl.int16, bitcast=True)
    keys = (bits ^ (bits >> 15 & 0x7FFF)).to(tl.int32) << 16 | PART - 1 - places
    tl.store(best + (row * tl.num_programs(0) + part) * K + tl.arange(0, K), tl.topk(keys, K))


@triton.jit
def draw(best, tokens, top_p, seed, K: tl.constexpr, PART: tl.constexpr, PARTS: tl.constexpr):
    row, places = tl.program_id(0), tl.arange(0, PARTS * K)
    found = tl.load(best + row * PARTS * K + places)
    keys = tl.topk(found & -65536 | PARTS * K - 1 - places, K)
    bits = (keys >> 16).to(tl.int16)
    values = (bits ^ (bits >> 15 & 0x7FFF)).to(tl.int16).to(tl.bfloat16, bitcast=True).to(tl.float32)
    running = tl.cumsum(tl.exp(values - tl.max(values)))
    nucleus = tl.min(tl.where(running >= top_p * tl.max(running), running, float("inf")))
    chosen = tl.argmax((running > tl.rand(seed, row) * nucleus).to(tl.int32), 0)
    place = PARTS * K - 1 - tl.sum(tl.where(tl.arange(0, K) == chosen, keys & 65535, 0))
    tl.store(tokens + row, place // K * PART + PART - 1 - (tl.load(best + row * PARTS * K + place) & 65535))


def sample(logits: torch.Tensor, top_k: int, top_p: float, seed: int, part: int) -> torch.Tensor:
    rows, parts = len(logits), triton.cdiv(logits.shape[1], part)
    best, tokens = logits.new_empty((rows, parts * top_k), dtype=torch.int32), logits.new_empty(rows, dtype=torch.int64)
    best_of_part[parts, rows](logits, best, logits.shape[1], top_k, part, num_warps=part // 1024)
    draw[(rows,)](best, tokens, top_p, seed, top_k, part, parts, num_warps=8)
    return tokens
