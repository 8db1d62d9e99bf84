"""Containers of tensors and numbers, tensors of rank 0, and unsigned scalars."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tilewright as tw


@dataclass
class Affine:
    weight: object
    bias: object = None

    def __call__(self, x):
        scaled = x * tw.load(self.weight, (0,), (8,))
        return scaled if self.bias is None else scaled + self.bias


class Pair(NamedTuple):
    source: object
    target: object


@tw.kernel(warps=1)
def apply(layers, pair):
    x = tw.load(pair.source, (0,), (8,))
    for layer in layers:
        x = layer(x)
    tw.store(pair.target, (0,), x)


@tw.kernel(warps=1)
def total(parts, scale, out):
    out[()] = sum(part[0] * factor for part, factor in parts) * tw.load(scale, ())


def vector(value):
    return torch.full((8,), float(value))


def test_sequences_and_tensors_of_rank_zero(backend):
    a, b, out = np.full(1, 2, np.float32), np.full(3, 5, np.float32), np.zeros((), np.float32)
    backend.launch(total[1], [(a, 3), (b, 0.5)], np.array(2, np.float32), out)
    assert out == 17


def test_records_keep_their_methods_and_may_repeat_a_written_tensor():
    x = vector(2)
    with tw.simulate():
        apply[1]([Affine(vector(3), 1.0), Affine(x)], Pair(x, x))
    assert x.tolist() == [14] * 8


def test_a_changed_method_is_compiled_again(monkeypatch):
    with tw.simulate():
        apply[1]([Affine(vector(3))], Pair(vector(2), out := vector(0)))
        monkeypatch.setattr(Affine, "__call__", lambda self, x: -x)
        apply[1]([Affine(vector(3))], Pair(vector(2), out))
    assert out.tolist() == [-2] * 8


def test_the_rules_of_a_launch_hold_for_items():
    memory, layers = torch.zeros(12), [Affine(vector(3))]
    with tw.simulate():
        with pytest.raises(ValueError, match=r"'pair.target' is written, and shares elements with argument 'pair.sou"):
            apply[1](layers, Pair(memory[:8], memory[4:]))
        with pytest.raises(RuntimeError, match=r"'pair.target' is a leaf that requires grad"):
            apply[1](layers, Pair(vector(1), vector(0).requires_grad_()))
        with pytest.raises(RuntimeError, match="the graph would leave it out; pass each tensor"):
            make_fx(lambda x: apply[1](layers, Pair(x, x)))(vector(1))
        with pytest.raises(ValueError, match="'layers' holds over 256 items"):
            endless = []
            endless.append(endless)
            apply[1](endless, None)
        apply[1]([Affine(vector(3).requires_grad_())], Pair(vector(1), out := vector(0)))
    assert out._version and out.grad_fn


def test_a_saved_kernel_takes_containers_of_the_same_structure(tmp_path):
    one = tw.spec((), tw.float32)
    total.options(target="sm_90a").compile([(vector(0), 1.0)], one, one._replace(address=16)).save(tmp_path / "k.twk")
    loaded, out = tw.Built.load(tmp_path / "k.twk"), torch.zeros(())
    with tw.simulate():
        loaded[1]([(vector(2), 3.0)], torch.tensor(4.0), out)
        with pytest.raises(TypeError, match=r"'parts' is a .* length 2, but the kernel was built for a .* length 1"):
            loaded[1]([(vector(2), 3.0)] * 2, torch.tensor(4.0), out)
        with pytest.raises(TypeError, match=r"'scale' is a float32 array .* built for a tensor of rank 0"):
            loaded[1]([(vector(2), 3.0)], vector(4), out)
    assert out == 24


def test_torch_compile_sees_a_write_to_a_tensor_of_rank_zero():
    @tw.kernel(warps=1)
    def double(x):
        x[()] *= 2

    def doubled(x):
        double[1](y := x + 1)
        return y + 1

    with tw.simulate():
        assert torch.compile(doubled, backend="aot_eager", fullgraph=True)(torch.tensor(2.0)) == 7


def test_an_integer_beyond_int64_is_unsigned(backend):
    @tw.kernel(warps=1)
    def halve(seed, out):
        out[0] = seed >> 1

    backend.launch(halve[1], 2**64 - 3, out := np.zeros(1, np.uint64))
    assert out[0] == 2**63 - 2
