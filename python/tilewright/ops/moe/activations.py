"""The experts' activation functions, and vLLM's `silu_and_mul`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, Arguments
from tilewright.ops.core.arrays import as_output_rows, as_rows
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.moe.row_tiles import tile_count, tile_origin, tile_shape

_TILE = tile_shape(1024)


def _sigmoid(x: tw.Tile) -> tw.Tile:
    return tw.rsqrt(1 + tw.exp2(x * -math.log2(math.e))) ** 2  # much quicker than an exact division


def _silu(x: tw.Tile) -> tw.Tile:
    return x * _sigmoid(x)


def _gelu(x: tw.Tile) -> tw.Tile:
    return 0.5 * x * (1 + tw.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: tw.Tile) -> tw.Tile:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _relu2(x: tw.Tile) -> tw.Tile:
    return tw.maximum(x, 0) ** 2


@dataclass(frozen=True)
class Activation:
    function: Callable[[tw.Tile], tw.Tile]
    is_gated: bool

    def apply(self, gate: tw.Tile, up: tw.Tile | None = None) -> tw.Tile:
        """Computes in float32, and rounds to the operands' type both before and after the product, as vLLM does."""
        activated = self.function(gate.to(tw.float32)).to(gate.dtype)
        return activated if up is None else activated * up


_GATED = {"silu": _silu, "gelu": _gelu, "gelu_tanh": _gelu_tanh}
_ACTIVATIONS = {name: Activation(function, True) for name, function in _GATED.items()} | {
    f"{name}_no_mul": Activation(function, False) for name, function in (_GATED | {"relu2": _relu2}).items()
}


def activation_named(activation: object) -> Activation:
    """From a name, or from a member of vLLM's `MoEActivation`."""
    name = getattr(activation, "value", activation)
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise ValueError(f"argument 'activation' is {name!r}, which is not supported; pass {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


@tw.kernel(warps=4)
def gate_halves(out: tw.Tensor, x: tw.Tensor, activation: tw.Const) -> None:
    row, column = tile_origin(out, _TILE, tw.block_id(0))
    gate, up = tw.load(x, (row, column), _TILE), tw.load(x, (row, out.shape[1] + column), _TILE)
    tw.store(out, (row, column), activation.apply(gate, up))


def silu_and_mul(out: tw.ArrayLike, x: tw.ArrayLike) -> None:
    """Writes `silu(x[..., :d]) * x[..., d:]` to `out`, which is `[..., d]` and of the same type as `x`."""
    call = Arguments()
    source = call.check("x", x, FLOATS)
    *leading, width = source.shape
    if width % 2:
        raise ValueError(f"argument 'x' has shape {source.shape}; pass one whose last axis has two equal halves")
    result = call.check("out", out, [source.dtype_name], [*leading, width // 2])
    kernel, out = with_early_start(gate_halves, call.destination()), as_output_rows("out", out, result)
    kernel[tile_count(out, _TILE)](out, as_rows(x), _ACTIVATIONS["silu"])
