"""The experts' activation functions, and vLLM's `silu_and_mul`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, Arguments
from tilewright.ops.core.arrays import as_output_rows, as_rows
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.moe.row_tiles import tile_count, tile_origin, tile_shape

OAI_ALPHA, OAI_LIMIT = 1.702, 7.0

_TILE = tile_shape(1024)
_GELU_SCALE, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715


def _sigmoid(x: tw.Tile) -> tw.Tile:
    return tw.rsqrt(1 + tw.exp2(x * -math.log2(math.e))) ** 2  # much quicker than an exact division


def _silu(x: tw.Tile) -> tw.Tile:
    return x * _sigmoid(x)


def _silu_slope(x: tw.Tile) -> tw.Tile:
    sigmoid = _sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))


def _gelu(x: tw.Tile) -> tw.Tile:
    return 0.5 * x * (1 + tw.erf(x * math.sqrt(0.5)))


def _gelu_slope(x: tw.Tile) -> tw.Tile:
    return 0.5 * (1 + tw.erf(x * math.sqrt(0.5))) + x * tw.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5


def _gelu_tanh(x: tw.Tile) -> tw.Tile:
    return x * _sigmoid(_GELU_SCALE * (x + _GELU_CUBIC * x**3))


def _gelu_tanh_slope(x: tw.Tile) -> tw.Tile:
    sigmoid = _sigmoid(_GELU_SCALE * (x + _GELU_CUBIC * x**3))
    return sigmoid + sigmoid * (1 - sigmoid) * x * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)


def _relu2(x: tw.Tile) -> tw.Tile:
    return tw.maximum(x, 0) ** 2


def _relu2_slope(x: tw.Tile) -> tw.Tile:
    return 2 * tw.maximum(x, 0)


def _capped_silu(x: tw.Tile) -> tw.Tile:
    x = tw.minimum(x, OAI_LIMIT)
    return x * _sigmoid(OAI_ALPHA * x)


def _capped_silu_slope(x: tw.Tile) -> tw.Tile:
    return tw.where(x > OAI_LIMIT, 0, _silu_slope(OAI_ALPHA * x))


@dataclass(frozen=True)
class Activation:
    function: Callable[[tw.Tile], tw.Tile] = field(repr=False)
    slope: Callable[[tw.Tile], tw.Tile] = field(repr=False)  # its derivative
    is_gated: bool = field(repr=False)
    name: str
    is_interleaved: bool = field(default=False, repr=False)  # gate and up columns alternate

    def apply(self, gate: tw.Tile, up: tw.Tile | None = None) -> tw.Tile:
        """Computes in float32, and rounds to the operands' type both before and after the product, as vLLM does."""
        activated = self.function(gate.to(tw.float32)).to(gate.dtype)
        return activated if up is None else activated * up

    def slopes(self, gate: tw.Tile, up: tw.Tile | None = None) -> list[tw.Tile]:
        """The derivatives of `apply` by each of its operands, in float32."""
        gate = gate.to(tw.float32)
        return [self.slope(gate)] if up is None else [self.slope(gate) * up, self.function(gate)]


@dataclass(frozen=True)
class _ClampedUp(Activation):
    """gpt-oss's: the gate multiplies one more than the clamped up projection."""

    def apply(self, gate: tw.Tile, up: tw.Tile | None = None) -> tw.Tile:
        return Activation.apply(self, gate, tw.clamp(up, -OAI_LIMIT, OAI_LIMIT) + 1)

    def slopes(self, gate: tw.Tile, up: tw.Tile | None = None) -> list[tw.Tile]:
        by_gate, by_up = Activation.slopes(self, gate, tw.clamp(up, -OAI_LIMIT, OAI_LIMIT) + 1)
        return [by_gate, tw.where(tw.abs(up) > OAI_LIMIT, 0, by_up)]


_GATED = {"silu": (_silu, _silu_slope), "gelu": (_gelu, _gelu_slope), "gelu_tanh": (_gelu_tanh, _gelu_tanh_slope)}
_ACTIVATIONS = {
    each.name: each
    for each in [
        *(Activation(*pair, True, name) for name, pair in _GATED.items()),
        _ClampedUp(_capped_silu, _capped_silu_slope, True, "swigluoai", is_interleaved=True),
        *(Activation(*pair, False, f"{name}_no_mul") for name, pair in _GATED.items()),
        Activation(_relu2, _relu2_slope, False, "relu2_no_mul"),
    ]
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
