"""Softmax and the losses over a vocabulary, with their backward passes."""

import math

import torch
from benchmarks.kernels.cases import ROW_CONFIGS, Problem, blank, case, configs, gradients, normal, whole_row
from torch.nn import functional

import tilewright as tw

ROWS = {"rows": 8192, "width": 4096, "pad": 0}
LOGITS = {"rows": 2048, "width": 32768}
CHUNKS = configs("BLOCK warps", (2048, 4), (4096, 8), (8192, 16))


@tw.kernel
def softmax(x, out, WIDTH: tw.Const):
    row = tw.block_id(0)
    values = tw.load(x, (row, 0), (WIDTH,), fill=-math.inf).to(tw.float32)
    weights = tw.exp(values - tw.max(values))
    tw.store(out, (row, 0), (weights / tw.sum(weights)).to(out.dtype))


@case(softmax, ROW_CONFIGS, friendly=ROWS, awkward={"width": 3001}, small={"rows": 4})
def _(rows, width, pad):
    x, out = normal(rows, width, pad=pad), blank(rows, width)
    return Problem((rows,), (x, out, whole_row(width)), {out: x.float().softmax(1)})


@tw.kernel
def softmax_backward(y, dy, dx, WIDTH: tw.Const):
    row = tw.block_id(0)
    weights, grad = tw.load(y, (row, 0), (WIDTH,)).to(tw.float32), tw.load(dy, (row, 0), (WIDTH,)).to(tw.float32)
    tw.store(dx, (row, 0), (weights * (grad - tw.sum(weights * grad))).to(dx.dtype))


@case(softmax_backward, ROW_CONFIGS, friendly=ROWS, awkward={"width": 1500, "pad": 36}, small={"rows": 4})
def _(rows, width, pad):
    x, dy = normal(rows, width), normal(rows, width, pad=pad)
    y, dx = blank(rows, width, pad=pad).copy_(x.float().softmax(1)), blank(rows, width, pad=pad)
    return Problem((rows,), (y, dy, dx, whole_row(width)), {dx: gradients(lambda x: x.softmax(1), dy, x)[0]})


@tw.kernel
def cross_entropy(logits, labels, loss, log_total, BLOCK: tw.Const):
    row = tw.block_id(0)
    peak, total = -math.inf, 0.0
    for start in range(0, logits.shape[1], BLOCK):
        values = tw.load(logits, (row, start), (BLOCK,), fill=-math.inf).to(tw.float32)
        new_peak = tw.maximum(peak, tw.max(values))
        peak, total = new_peak, total * tw.exp(peak - new_peak) + tw.sum(tw.exp(values - new_peak))
    log_total[row] = peak + tw.log(total)
    loss[row] = peak + tw.log(total) - logits[row, labels[row]].to(tw.float32)


@case(cross_entropy, CHUNKS, friendly=LOGITS, awkward={"width": 50257}, small={"rows": 2, "width": 4096})
def _(rows, width):
    logits, labels = normal(rows, width), torch.randint(width, (rows,))
    loss, log_total = blank(rows, dtype=torch.float32), blank(rows, dtype=torch.float32)
    losses = functional.cross_entropy(logits.float(), labels, reduction="none")
    return Problem((rows,), (logits, labels, loss, log_total), {loss: losses, log_total: logits.float().logsumexp(1)})


@tw.kernel
def cross_entropy_backward(logits, labels, log_total, dloss, dlogits, BLOCK: tw.Const):
    row, start = tw.block_id(1), tw.block_id(0) * BLOCK
    weights = tw.exp(tw.load(logits, (row, start), (BLOCK,)).to(tw.float32) - log_total[row])
    weights = tw.where(start + tw.arange(BLOCK) == labels[row], weights - 1, weights)
    tw.store(dlogits, (row, start), (weights * dloss[row]).to(dlogits.dtype))


@case(cross_entropy_backward, CHUNKS, friendly=LOGITS, awkward={"width": 50257}, small={"rows": 2, "width": 4096})
def _(rows, width):
    logits, labels, dlogits = normal(rows, width), torch.randint(width, (rows,)), blank(rows, width)
    dloss = normal(rows, dtype=torch.float32)
    (expected,) = gradients(lambda x: functional.cross_entropy(x, labels, reduction="none"), dloss, logits)
    arguments = logits, labels, logits.float().logsumexp(1), dloss, dlogits
    return Problem(lambda c: (tw.cdiv(width, c["BLOCK"]), rows), arguments, {dlogits: expected})


@tw.kernel
def kl_divergence(student, teacher, loss, BLOCK: tw.Const):
    """Both hold the logarithms of probabilities."""
    row, terms = tw.block_id(0), tw.zeros((BLOCK,))
    for start in range(0, student.shape[1], BLOCK):
        target = tw.load(teacher, (row, start), (BLOCK,)).to(tw.float32)
        terms += tw.exp(target) * (target - tw.load(student, (row, start), (BLOCK,)))
    loss[row] = tw.sum(terms)


@case(kl_divergence, CHUNKS, friendly=LOGITS, awkward={"width": 32003}, small={"rows": 2, "width": 4096})
def _(rows, width):
    student, teacher = normal(2, rows, width).log_softmax(2)
    loss = blank(rows, dtype=torch.float32)
    terms = functional.kl_div(student.float(), teacher.float(), reduction="none", log_target=True)
    return Problem((rows,), (student, teacher.clone(), loss), {loss: terms.sum(1)})
