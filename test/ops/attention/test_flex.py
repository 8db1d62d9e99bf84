"""The user's own score and mask functions."""

import math
import re
import runpy
from pathlib import Path

import attention_reference as reference
import pytest
import torch
from attention_reference import assert_gradients, assert_near, normal

import tilewright as tw
from tilewright import ops
from tilewright.runtime.assembler import assemble
from tilewright.runtime.simulation import Simulation
from tilewright_dialect.errors import SourceLine


def in_document(b, h, q, kv, documents):
    return (documents[q] == documents[kv]) & (q >= kv)


def biased(score, b, h, q, kv, by_distance, by_pair):
    return score * 2 + by_distance[h, abs(q - kv)] + by_pair[q, kv]


def doubling(*_):
    return 2.0


def problem(length, size, heads, document):
    documents, tables = torch.arange(length) // document, [torch.randn(heads, length), torch.randn(length, length)]
    mask = ops.create_block_mask(in_document, None, None, length, length, documents.device, aux_tensors=[documents])

    def ours(q, k, v):
        return ops.flex_attention(q, k, v, biased, mask, None, True, True, aux_tensors=tables, score_grad=doubling)

    def change(scores, *at):
        return biased(scores, 0, *at, *tables).masked_fill(~in_document(0, *at, documents), -math.inf)

    def expected(*qkv):
        out, lse = reference.batched(*[each.transpose(1, 2) for each in qkv], change=change)
        return out.transpose(1, 2), lse

    return ours, expected, [normal(1, count, length, size) for count in (heads, 1, 1)]


def test_a_score_function_without_its_derivative_has_no_gradient():
    q = torch.empty(1, 1, 8, 32, dtype=torch.bfloat16, device="meta", requires_grad=True)
    with pytest.raises(RuntimeError, match="attention has no gradient"):
        ops.flex_attention(q, q, q, lambda score, *_: score).sum().backward()


def test_the_manual_runs(device, tmp_path):
    _, *blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/attention.md").read_text(), re.S)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    page = runpy.run_path(str(tmp_path / "page.py"), {"device": device})

    def change(scores, *at):
        scores = page["alibi"](scores, 0, *at, page["slopes"])
        return scores.masked_fill(~in_document(0, *at, page["documents"]), -math.inf)

    assert_near(page["flexed"].transpose(1, 2), reference.batched(*map(page.get, "qkv"), change=change)[0])
    exact = page["q"].detach().double().requires_grad_()
    reference.batched(exact, page["k"], page["v"], causal=True)[0].sum().backward()
    assert_near(page["q"].grad, exact.grad, 4)
    assert page["step"].isfinite().all()

    mask = ops.create_block_mask(page["in_document"], 1, 1, 300, 300, device, aux_tensors=[torch.arange(300) // 256])
    assert mask.key_lists[0, 0].tolist() == [[1, 1, 0, 0], [2, 0, 3, 0], [1, 5, 0, 0]]
    assert mask.query_lists[0, 0].tolist() == [[2, 1, 2, 0], [1, 3, 0, 0], [1, 5, 0, 0]]
    with pytest.raises(ValueError, match=r"'block_mask' was made for lengths \(300, 300\); create it with Q_LEN=72"):
        ops.flex_attention(page["key"], page["key"], page["value"], block_mask=mask)


def test_the_gradients_of_a_score_function_leave_ptxas_enough_registers(monkeypatch):
    launched = {}
    monkeypatch.setattr(Simulation, "run", lambda self, name, ptx, **_: launched.update({name: ptx}))
    with tw.simulate(target="sm_90a"):
        ours, _, (q, k, v) = problem(1500, 128, 4, 600)
        ours(q, k.requires_grad_(), v.requires_grad_())[0].sum().backward()
    assert not assemble(launched["key_gradients"], "sm_90a", SourceLine(__file__, 1)).slowdown


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
def test_gradients_on_a_gpu(gpu, size):
    ours, expected, qkv = problem(1500, size, 4, 600)
    assert_gradients(torch.compile(ours, fullgraph=True), expected, *qkv)
