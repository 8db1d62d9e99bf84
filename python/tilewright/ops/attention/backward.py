"""The backward pass: one kernel for the queries' gradients, and one for those of the keys and values.

Each recomputes the weights and keeps its own sums in registers, so there are no atomics, and every run gives the same
bits. That takes seven matrix multiplications for each tile, where one kernel with atomics takes five.
"""

import math
from typing import NamedTuple

import tilewright as tw
from tilewright.ops.attention.problem import Array, Attention, checked
from tilewright.ops.attention.scoring import LOG2_E, Bound, Scoring, Walk, coordinates, positions
from tilewright.ops.attention.sequences import Optional, Span, Work, clear_padding, locate, locate_rows
from tilewright.ops.attention.variant import Tiles, Variant, backward_tiles
from tilewright.ops.core.arrays import empty

_ROWS = 32  # of a block of `row_statistics`
_WIDEST_PAIR = 320  # of head sizes whose two gradients fit in registers together


class Gradients(NamedTuple):
    """Where to write them. `sinks` is shaped as the log-sum-exp, and gets each query's term of its head's sum."""

    q: Array
    k: Array
    v: Array
    sinks: Array


def backward(
    given: Attention, out: tw.ArrayLike, lse: tw.ArrayLike, grad: tw.ArrayLike, grad_lse: Array, into: Gradients
) -> None:
    """`out` and `lse` are the forward pass's results."""
    problem = call, sizes, variant, _, where = checked(given)
    *results, dq, dk, dv, dsinks = (
        each if each is None or given.q.ndim == 4 else each[None] for each in (out, lse, grad, grad_lse, *into)
    )
    batch, tokens = call.q.shape[:2]
    logs, deltas = (empty(call.q, (batch, sizes.heads, tw.cdiv(tokens, 4) * 4), "float32") for _ in range(2))
    shared = *call[:3], results[2], logs, deltas, call.cu_seqlens_q, call.cu_seqlens_k, *problem.scoring, *problem.aux
    widths, group = variant.key_width + variant.value_width, max(sizes.heads // sizes.kv_heads, 1)
    has_slopes, row_blocks = call.alibi_slopes is not None, sizes.batch * sizes.heads * tw.cdiv(sizes.queries, _ROWS)
    is_fused = not call.deterministic and dq is not None and dk is not None and widths <= _WIDEST_PAIR
    sums = empty(call.q, call.q.shape, "float32") if is_fused else None

    row_statistics[row_blocks](
        *results, call.learnable_sink, call.cu_seqlens_q, logs, deltas, dsinks, sums, call.softmax_scale, sizes.queries,
        variant,
    )  # fmt: skip
    clear_padding(call.cu_seqlens_q, dq, None if dsinks is None else dsinks.mT)
    clear_padding(call.cu_seqlens_k, dk, dv)
    if dq is not None and sums is None:
        tiles = backward_tiles(variant, problem.shape(sizes.queries, sizes.keys), "q", has_slopes, where.target)
        work = problem.work(tiles, sizes.queries, sizes.batch * sizes.heads)
        work.launch(query_gradients, variant, tiles, *shared, call.key_lists, dq)
    for pair in [(dk, dv)] if widths <= _WIDEST_PAIR else [(dk, None), (None, dv)]:
        if wanted := "".join(name for name, each in zip("kv", pair, strict=True) if each is not None):
            shape = problem.shape(sizes.keys, sizes.queries * group)
            tiles = backward_tiles(variant, shape, "q" * is_fused + wanted, has_slopes, where.target)
            work = problem.work(tiles, sizes.keys, sizes.batch * sizes.kv_heads)
            work.launch(key_gradients, variant, tiles, *shared, call.query_lists, *pair, sums)
    if sums is not None:
        scaled_rows[row_blocks](sums, call.cu_seqlens_q, dq, call.softmax_scale, sizes.queries, variant.key_width)


@tw.kernel(warps=4)
def row_statistics(
    out: tw.Tensor, lse: tw.Tensor, grad: tw.Tensor, grad_lse: Optional, sinks: Optional, q_starts: Optional,
    logs: tw.Tensor, deltas: tw.Tensor, dsinks: Optional, dq_sums: Optional, scale: tw.Scalar, longest: tw.Scalar,
    variant: tw.Const[Variant],
) -> None:  # fmt: skip
    """Each query's log-sum-exp as a score, and delta: the mean of its weights' gradients under those weights.

    Both are negated, so that a dot can start from them.
    """
    batch, head, row = locate_rows(out.shape[2], longest, _ROWS)
    queries, width = Span(out, batch, q_starts), variant.value_width
    if dq_sums is not None:
        tw.store(queries.rows(dq_sums, head), (row, 0), tw.zeros((_ROWS, variant.key_width)))
    incoming, result = [tw.load(queries.rows(each, head), (row, 0), (_ROWS, width)) for each in (grad, out)]
    delta = tw.sum(incoming.to(tw.float32) * result.to(tw.float32), 1)
    if grad_lse is not None:
        delta -= tw.load(queries.statistics(grad_lse, head), (row,), (_ROWS,))
    log = tw.load(queries.statistics(lse, head), (row,), (_ROWS,)) * LOG2_E
    log = tw.where(log == -math.inf, math.inf, log)  # so a row that sees no key has weights of zero
    # A huge one is raised past its rounding error, which could otherwise make a weight infinite.
    raised = tw.where(abs(log) < 2.0**22, log, tw.fma(abs(log), 2.0**-18, log))
    tw.store(queries.statistics(logs, head), (row,), -raised / (scale * LOG2_E) if variant.is_plain else -log)
    tw.store(queries.statistics(deltas, head), (row,), -delta)
    if sinks is not None and dsinks is not None:
        share = tw.exp2(sinks[head].to(tw.float32) * LOG2_E - log)
        tw.store(queries.statistics(dsinks, head), (row,), -share * delta)


@tw.kernel(warps=4)
def scaled_rows(
    sums: tw.Tensor, q_starts: Optional, dq: tw.Tensor, scale: tw.Scalar, longest: tw.Scalar, width: tw.Const[int]
) -> None:
    batch, head, row = locate_rows(dq.shape[2], longest, _ROWS)
    queries = Span(dq, batch, q_starts)
    rows = tw.load(queries.rows(sums, head), (row, 0), (_ROWS, width))
    tw.store(queries.rows(dq, head), (row, 0), (rows * scale).to(dq.dtype))


@tw.kernel
def query_gradients(
    q: tw.Tensor, k: tw.Tensor, v: tw.Tensor, grad: tw.Tensor, logs: tw.Tensor, deltas: tw.Tensor, q_starts: Optional,
    k_starts: Optional, scale: tw.Scalar, softcap: Bound, left: Bound, right: Bound, slopes: Optional,
    key_lengths: Optional, aux0: Optional, aux1: Optional, aux2: Optional, aux3: Optional, lists: Optional,
    dq: tw.Tensor, work: Work, variant: tw.Const[Variant], tiles: tw.Const[Tiles],
) -> None:  # fmt: skip
    height, width = tiles.held, tiles.streamed
    for block, lane in work.share(tiles):
        batch, head, _ = locate(lane, q.shape[2])
        row = (work.blocks - 1 - block).to(tw.int32) * height
        kv_head = head // (q.shape[2].to(tw.int32) // k.shape[2].to(tw.int32))
        queries, keys = Span(q, batch, q_starts), Span(k, batch, k_starts)
        changes = softcap, left, right, slopes, key_lengths, (aux0, aux1, aux2, aux3)
        scoring = Scoring(batch, queries.length, keys.length, scale, *changes, variant)
        walk = Walk(scoring.keys_seen(row, row + height - 1), width, lists, batch, head, row)

        query = tw.load(queries.rows(q, head), (row, 0), (height, variant.key_width))
        incoming = tw.load(queries.rows(grad, head), (row, 0), (height, variant.value_width))
        log, delta = [tw.load(queries.statistics(each, head), (row,), (height,))[:, None] for each in (logs, deltas)]
        acc = tw.zeros((height, variant.key_width))
        for step in tw.range(walk.first, walk.last, stages=tiles.stages):
            column, is_masked = walk.at(step)
            key = tw.load(keys.rows(k, kv_head), (column, 0), (width, variant.key_width))
            products = tw.dot(query, key.T)
            spread = tw.dot(incoming, tw.load(keys.rows(v, kv_head), (column, 0), (width, variant.value_width)).T)
            scores = scoring.scores(products, *coordinates(head, row, column, products.shape))
            if is_masked | scoring.is_cut(row, row + height - 1, column, width):
                scores = scoring.masked(scores, *coordinates(head, row, column, products.shape))
            logits = _weights(scores, scoring, log) * (spread + delta)
            logits = scoring.chained(logits, products, *coordinates(head, row, column, products.shape))
            acc = tw.dot(logits.to(k.dtype), key, acc)
        tw.store(queries.rows(dq, head), (row, 0), (acc * scale).to(dq.dtype))


@tw.kernel
def key_gradients(
    q: tw.Tensor, k: tw.Tensor, v: tw.Tensor, grad: tw.Tensor, logs: tw.Tensor, deltas: tw.Tensor, q_starts: Optional,
    k_starts: Optional, scale: tw.Scalar, softcap: Bound, left: Bound, right: Bound, slopes: Optional,
    key_lengths: Optional, aux0: Optional, aux1: Optional, aux2: Optional, aux3: Optional, lists: Optional,
    dk: Optional, dv: Optional, dq_sums: Optional, work: Work, variant: tw.Const[Variant], tiles: tw.Const[Tiles],
) -> None:  # fmt: skip
    """Its tiles of scores are transposed, with a row for each key, so that they are the left operands of its dots."""
    height, width = tiles.held, tiles.streamed
    for block, lane in work.share(tiles):
        batch, kv_head, _ = locate(lane, k.shape[2])
        row, group = block.to(tw.int32) * height, q.shape[2].to(tw.int32) // k.shape[2].to(tw.int32)
        queries, keys = Span(q, batch, q_starts), Span(k, batch, k_starts)
        changes = softcap, left, right, slopes, key_lengths, (aux0, aux1, aux2, aux3)
        scoring = Scoring(batch, queries.length, keys.length, scale, *changes, variant)

        key = tw.load(keys.rows(k, kv_head), (row, 0), (height, variant.key_width))
        value = tw.load(keys.rows(v, kv_head), (row, 0), (height, variant.value_width))
        key_acc, value_acc = tw.zeros(key.shape), tw.zeros(value.shape)
        for member in tw.range(group):
            head = kv_head * group + member.to(tw.int32)
            walk = Walk(scoring.queries_seeing(row, row + height - 1), width, lists, batch, head, row)
            for step in tw.range(walk.first, walk.last, stages=tiles.stages):
                column, is_masked = walk.at(step)
                query = tw.load(queries.rows(q, head), (column, 0), (width, variant.key_width))
                incoming = tw.load(queries.rows(grad, head), (column, 0), (width, variant.value_width))
                # Were they added later, these would take registers for each column beside both results.
                log, delta = [tw.load(queries.statistics(each, head), (column,), (width,)) for each in (logs, deltas)]
                starts = [each.broadcast_to((height, width)) for each in (log, delta)]
                products = tw.dot(key, query.T, starts[0] if variant.is_plain else None)
                if dk is not None:
                    spread = tw.dot(value, incoming.T, starts[1])
                scores = scoring.scores(products, *_transposed(head, row, column, products.shape))
                if is_masked | scoring.is_cut(column, column + width - 1, row, height):
                    scores = scoring.masked(scores, *_transposed(head, row, column, products.shape))
                weights = tw.exp2(scores * scoring.factor) if variant.is_plain else _weights(scores, scoring, log)
                if dk is not None:
                    logits = scoring.chained(weights * spread, products, *_transposed(head, row, column, spread.shape))
                    narrow = logits.to(q.dtype)
                if dv is not None:
                    value_acc = tw.dot(weights.to(v.dtype), incoming, value_acc)
                if dq_sums is not None:  # first, so that it is sent off under the keys' dot
                    share = tw.dot(narrow.T, key)
                if dk is not None:
                    key_acc = tw.dot(narrow, query, key_acc)
                if dq_sums is not None:
                    tw.atomic_add(queries.rows(dq_sums, head), (column, 0), share)
        if dk is not None:
            tw.store(keys.rows(dk, kv_head), (row, 0), (key_acc * scale).to(dk.dtype))
        if dv is not None:
            tw.store(keys.rows(dv, kv_head), (row, 0), value_acc.to(dv.dtype))


def _weights(scores: tw.Tile, scoring: Scoring, log: tw.Tile) -> tw.Tile:
    """`log` is as `row_statistics` gives it. Only plain scores have had its rounding error allowed for."""
    if scoring.is_plain:
        return tw.exp2(tw.fma(scores, scoring.factor, log * scoring.factor))
    return tw.exp2(tw.minimum(scores + log, 0.0))


def _transposed(head: tw.Scalar, row: tw.Scalar, column: tw.Scalar, shape: tuple[int, ...]) -> tuple[tw.Tile, ...]:
    return head, positions(column, shape[1])[None], positions(row, shape[0])[:, None]
