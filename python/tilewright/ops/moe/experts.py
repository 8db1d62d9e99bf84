"""One GPU's experts: their weights, checked, and the launches that run tokens through them."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops.core.arguments import FLOAT32, FLOATS, FP8, Arguments, Scaled
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import Tiling
from tilewright.ops.gemm.repacking import in_rows
from tilewright.ops.moe import halves
from tilewright.ops.moe.activations import Activation, activation_named
from tilewright.ops.moe.layer_kernels import down_projection, up_projection
from tilewright.ops.moe.quantisation import EPSILON, launch_quantise, quantised_weights
from tilewright.ops.moe.routing import MAX_EXPERTS
from tilewright.ops.moe.row_kernels import launch_sum
from tilewright.ops.moe.scheduler import Plan, Quantising, make_plan
from tilewright.ops.moe.tiling import PANEL, choose_panels, choose_rows, slot_alignment, tiling_of
from tilewright.runtime.devices import Destination
from tilewright_dialect.dtypes import DTYPES
from tilewright_dialect.targets import Target

Operand = tuple[tw.ArrayLike, tw.ArrayLike | None]  # data, and scales if it is FP8

_UNSUPPORTED = (
    "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16", "use_fp8_w8a16", "ocp_mx_scheme", "per_act_token_quant",
    "per_out_ch_quant", "a1_scale", "a2_scale", "w1_zp", "w2_zp", "g1_alphas", "g2_alphas", "gemm1_clamp_limit",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Experts:
    w1: tw.ArrayLike
    w2: tw.ArrayLike
    w1_scale: tw.ArrayLike | None
    w2_scale: tw.ArrayLike | None
    w1_bias: tw.ArrayLike | None
    w2_bias: tw.ArrayLike | None
    dtype: str  # of the tokens
    activation: Activation
    weights_on_input: bool
    use_ue8m0: bool
    casts_weights: bool  # to FP8, each time that they are used

    @property
    def is_fp8(self) -> bool:
        return self.w1_scale is not None or self.casts_weights

    @property
    def straddles(self) -> bool:
        """Whether the up projection starts inside a block of scales."""
        has_halves = self.activation.is_gated and not self.activation.is_interleaved
        return self.is_fp8 and has_halves and self.w2.shape[2] % PANEL != 0

    def tile_rows(self, rows_per_expert: float, target: Target) -> int:
        return min(choose_rows(rows_per_expert, target), 64 if self.straddles else 128)

    def operand(self, where: Destination, w: tw.ArrayLike, scales: tw.ArrayLike | None) -> Operand:
        """`w1` or `w2` as its GEMM takes it."""
        return quantised_weights(where, w) if self.casts_weights else (w, scales)

    def transposed(self, where: Destination, w: tw.ArrayLike, scales: tw.ArrayLike | None) -> Operand:
        """Likewise for the backward pass. FP8 is copied, since most MMAs take it only in rows along K."""
        return self.operand(where, w.mT, None) if scales is None else (in_rows(w.mT), scales.mT)

    def prepare(self, where: Destination, tokens: tw.ArrayLike) -> Operand:
        """The tokens as the first GEMM takes them, and their scales or None."""
        if not self.is_fp8:
            return tokens, None
        x, scales = _room_to_quantise(tokens)
        launch_quantise(where, tokens, x, scales, PANEL, EPSILON, self.use_ue8m0)
        return x, scales

    def run(
        self,
        where: Destination,
        x: tw.ArrayLike,
        scales: tw.ArrayLike | None,
        weights: tw.ArrayLike,
        ids: tw.ArrayLike,
        expert_map: tw.ArrayLike | None,
        total: int,
        first: tw.ArrayLike | None = None,
    ) -> tw.ArrayLike:
        """Each token's weighted sum over the experts that are here. The routes are spread over `total` experts.

        Tokens that have not been through `prepare` come with no `scales`. `first` keeps the first GEMM's output.
        """
        (tokens, top_k), (experts, hidden_size, _) = ids.shape, self.w2.shape
        routes = tokens * top_k
        rows = self.tile_rows(routes / total, where.target)
        tiling = tiling_of(rows, 1 + self.activation.is_gated, where.target)
        quantising = Quantising(ue8m0=self.use_ue8m0)
        if self.is_fp8 and scales is None:
            unquantised, (x, scales) = x, _room_to_quantise(x)
            quantising = Quantising(unquantised, x, scales, self.use_ue8m0)
        plan = make_plan(where, ids, expert_map, experts, tiling, quantising)

        middle = self._room_for_activations(x, len(plan.order), tiling)
        with_early_start(up_projection, where)[where.sm_count](
            x, scales, *self.operand(where, self.w1, self.w1_scale), self.w1_bias,
            weights.reshape(routes) if self.weights_on_input else None, *middle,
            None if first is None else halves.in_parts(first, self.activation), plan.order, plan.table, plan.counts,
            top_k, self.activation, DTYPES[self.dtype], self.use_ue8m0, self.straddles, tiling,
        )  # fmt: skip
        w2 = self.operand(where, self.w2, self.w2_scale)
        results = launch_down(where, plan, middle, w2, self.w2_bias, self.dtype, rows, total)

        del middle, w2  # so that the result can take their place
        out = empty(x, (tokens, hidden_size), self.dtype)
        launch_sum(where, results, plan.slots.reshape(tokens, top_k), None if self.weights_on_input else weights, out)
        return out

    def _room_for_activations(self, like: tw.ArrayLike, slots: int, tiling: Tiling) -> Operand:
        """Where slots are aligned, a tile's scales can come by TMA if they lie in columns."""
        width = self.w2.shape[2]
        if not self.is_fp8:
            return empty(like, (slots, width), self.dtype), None
        shape = slots, tw.cdiv(width, PANEL)
        scales = empty(like, shape[::-1], "float32").mT if slot_alignment(tiling) > 1 else empty(like, shape, "float32")
        return empty(like, (slots, width), FP8[0]), scales


def launch_down(
    where: Destination, plan: Plan, x: Operand, w: Operand, bias: tw.ArrayLike | None, dtype: str, rows: int, total: int
) -> tw.ArrayLike:
    """Multiplies rows that are in expert order, in tiles of `rows`. The routes are spread over `total` experts."""
    (experts, columns, _), routes = w[0].shape, len(plan.slots)
    results = empty(x[0], (len(plan.order), columns), dtype)
    likely_blocks = max(routes // rows, min(routes, total)) * experts // total
    tiling = tiling_of(rows, choose_panels(likely_blocks, columns, where.target, where.sm_count), where.target)
    with_early_start(down_projection, where)[where.sm_count](*x, *w, bias, results, plan.table, plan.counts, tiling)
    return results


def _room_to_quantise(tokens: tw.ArrayLike) -> Scaled:
    rows, columns = tokens.shape
    return empty(tokens, (rows, columns), FP8[0]), empty(tokens, (rows, tw.cdiv(columns, PANEL)), "float32")


def checked_experts(
    call: Arguments,
    w1: tw.ArrayLike,
    w2: tw.ArrayLike,
    activation: object,
    weights_on_input: bool,
    use_ue8m0: bool,
    quant_config: object,
    use_fp8: bool = False,
    **keywords: object,
) -> Experts:
    """`call` has checked `hidden_states`. The `keywords` stand in for the attributes of `quant_config`."""
    settings, function = quant_settings(quant_config, keywords), activation_named(activation)
    dtype, block_shape = call["hidden_states"].dtype_name, settings.pop("block_shape")
    plain = FLOATS if use_fp8 else [dtype]
    is_fp8 = call.check("w2", w2, (*plain, *FP8), "EHI").dtype_name in FP8
    experts, hidden_size, width = w2.shape
    if not 1 <= experts <= MAX_EXPERTS:
        raise ValueError(f"argument 'w2' has {experts} experts; pass from 1 to {MAX_EXPERTS}")
    first_width = 2 * width if function.is_gated else width
    call.check("w1", w1, FP8 if is_fp8 else plain, ["E", first_width, "H"])
    for name, (n, k) in {"w1": (first_width, hidden_size), "w2": (hidden_size, width)}.items():
        call.optional(f"{name}_bias", settings[f"{name}_bias"], FLOATS, ["E", n])
        if is_fp8:
            call.check(f"{name}_scale", settings[f"{name}_scale"], FLOAT32, ["E", tw.cdiv(n, PANEL), tw.cdiv(k, PANEL)])
        elif settings[f"{name}_scale"] is not None:
            raise TypeError(f"argument '{name}_scale' is given for {dtype} weights; pass FP8 weights, or no scales")
    if block_shape is not None and not (isinstance(block_shape, list | tuple) and list(block_shape) == [PANEL, PANEL]):
        raise ValueError(f"argument 'block_shape' is {block_shape!r}, which is not supported; pass [{PANEL}, {PANEL}]")
    return Experts(
        w1, w2, **settings, dtype=dtype, activation=function,
        weights_on_input=bool(weights_on_input), use_ue8m0=bool(use_ue8m0 and (is_fp8 or use_fp8)),
        casts_weights=bool(use_fp8) and not is_fp8,
    )  # fmt: skip


def quant_settings(config: object, keywords: dict[str, Any]) -> dict[str, Any]:
    if config is None:
        return keywords
    if not hasattr(config, "w1_scale"):
        raise TypeError(f"argument 'quant_config' is a {type(config).__name__}; pass a FusedMoEQuantConfig or None")
    for name, value in keywords.items():
        if value is not None:
            raise TypeError(f"argument '{name}' is given together with quant_config; pass one or the other")
    for name in _UNSUPPORTED:
        if (value := getattr(config, name, None)) is not None and value is not False:
            raise ValueError(f"quant_config.{name} is not supported; use plain weights, or FP8 with 128 x 128 scales")
    return {name: getattr(config, name, None) for name in keywords}
