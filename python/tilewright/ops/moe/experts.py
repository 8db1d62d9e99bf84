"""One GPU's experts: their weights, checked, and the launches that run tokens through them."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, FP8, HALVES, Arguments, Scaled
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import PANEL, Tiling
from tilewright.ops.formats.weights import Weights, fp8_scales, packed, packed_width
from tilewright.ops.gemm.repacking import in_rows
from tilewright.ops.moe import halves
from tilewright.ops.moe.activations import Activation, activation_named
from tilewright.ops.moe.layer_kernels import down_projection, up_projection
from tilewright.ops.moe.quantisation import EPSILON, launch_quantise, quantised_weights
from tilewright.ops.moe.routing import MAX_EXPERTS
from tilewright.ops.moe.row_kernels import launch_sum
from tilewright.ops.moe.scheduler import Plan, Quantising, make_plan
from tilewright.ops.moe.tiling import choose_panels, choose_rows, slot_alignment, tiling_of
from tilewright.runtime.devices import Destination
from tilewright_dialect.dtypes import DTYPES
from tilewright_dialect.targets import Target

Operand = tuple[tw.ArrayLike, tw.ArrayLike | None]  # data, and scales if it is FP8

_UNSUPPORTED = (
    "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16", "use_fp8_w8a16", "ocp_mx_scheme", "a1_scale", "a2_scale",
    "w1_zp", "w2_zp", "g1_alphas", "g2_alphas", "gemm1_clamp_limit",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Experts:
    w1: Weights
    w2: Weights
    w1_bias: tw.ArrayLike | None
    w2_bias: tw.ArrayLike | None
    shape: tuple[int, int, int]  # E, H and I
    dtype: str  # of the tokens
    activation: Activation
    weights_on_input: bool
    use_ue8m0: bool
    is_fp8: bool
    casts_weights: bool  # to FP8, each time that they are used

    @property
    def straddles(self) -> bool:
        """Whether the up projection starts inside a block of scales."""
        has_blocks = self.is_fp8 and (self.w1.scales is None or self.w1.scales.ndim == 3)
        has_halves = self.activation.is_gated and not self.activation.is_interleaved
        return has_blocks and has_halves and self.shape[2] % PANEL != 0

    def tile_rows(self, rows_per_expert: float, target: Target) -> int:
        return min(choose_rows(rows_per_expert, target), 64 if self.straddles else 128)

    def operand(self, where: Destination, w: Weights) -> Weights:
        """`w1` or `w2` as its GEMM takes it."""
        return Weights(*quantised_weights(where, w.data)) if self.casts_weights else w

    def transposed(self, where: Destination, w: Weights) -> Weights:
        """Likewise for the backward pass. FP8 is copied, since most MMAs take it only in rows along K."""
        if w.scales is None:
            return self.operand(where, Weights(w.data.mT))
        return Weights(in_rows(w.data.mT), w.scales.mT)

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
        (tokens, top_k), (experts, hidden_size, _) = ids.shape, self.shape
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
            x, scales, *self.operand(where, self.w1), self.w1_bias,
            weights.reshape(routes) if self.weights_on_input else None, *middle,
            None if first is None else halves.in_parts(first, self.activation), plan.order, plan.table, plan.counts,
            top_k, self.activation, DTYPES[self.dtype], self.use_ue8m0, self.straddles, tiling,
        )  # fmt: skip
        results = self.launch_down(where, plan, middle, self.operand(where, self.w2), self.w2_bias, rows, total)

        del middle  # so that the result can take their place
        out = empty(x, (tokens, hidden_size), self.dtype)
        launch_sum(where, results, plan.slots.reshape(tokens, top_k), None if self.weights_on_input else weights, out)
        return out

    def launch_down(
        self, where: Destination, plan: Plan, x: Operand, w: Weights, bias: tw.ArrayLike | None, rows: int, total: int
    ) -> tw.ArrayLike:
        """Takes rows that are in expert order to the tokens' width, in tiles of `rows`."""
        (experts, columns, _), routes = self.shape, len(plan.slots)
        results = empty(x[0], (len(plan.order), columns), self.dtype)
        likely_blocks = max(routes // rows, min(routes, total)) * experts // total
        tiling = tiling_of(rows, choose_panels(likely_blocks, columns, where.target, where.sm_count), where.target)
        with_early_start(down_projection, where)[where.sm_count](*x, *w, bias, results, plan.table, plan.counts, tiling)
        return results

    def _room_for_activations(self, like: tw.ArrayLike, slots: int, tiling: Tiling) -> Operand:
        """Where slots are aligned, a tile's scales can come by TMA if they lie in columns."""
        width = self.shape[2]
        if not self.is_fp8:
            return empty(like, (slots, width), self.dtype), None
        shape = slots, tw.cdiv(width, PANEL)
        scales = empty(like, shape[::-1], "float32").mT if slot_alignment(tiling) > 1 else empty(like, shape, "float32")
        return empty(like, (slots, width), FP8[0]), scales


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
    weight_format: str | None = None,
    zeros: tuple[tw.ArrayLike | None, tw.ArrayLike | None] = (None, None),
    **keywords: object,
) -> Experts:
    """`call` has checked `hidden_states`. The `keywords` stand in for the attributes of `quant_config`."""
    settings, function = quant_settings(quant_config, keywords), activation_named(activation)
    dtype, block_shape = call["hidden_states"].dtype_name, settings["block_shape"]
    if block_shape is not None and not (isinstance(block_shape, list | tuple) and list(block_shape) == [PANEL, PANEL]):
        raise ValueError(f"argument 'block_shape' is {block_shape!r}, which is not supported; pass [{PANEL}, {PANEL}]")
    plain, is_fp8 = FLOATS if use_fp8 else [dtype], False
    if weight_format is None:
        is_fp8 = call.check("w2", w2, (*plain, *FP8), "EHI").dtype_name in FP8
        width = w2.shape[2]
    else:
        width = packed_width(call, weight_format, w2)
        if use_fp8 or dtype not in HALVES:
            raise TypeError(f"{weight_format} is multiplied in 16 bits; pass such hidden_states, and no use_fp8")
    experts, hidden_size = call.extents["E"], call.extents["H"]
    if not 1 <= experts <= MAX_EXPERTS:
        raise ValueError(f"argument 'w2' has {experts} experts; pass from 1 to {MAX_EXPERTS}")

    def checked(name: str, data: tw.ArrayLike, zeros: tw.ArrayLike | None, n: int, k: int) -> Weights:
        scales = settings[f"{name}_scale"]
        call.optional(f"{name}_bias", settings[f"{name}_bias"], FLOATS, ["E", n])
        if weight_format is not None:
            return packed(call, weight_format, name, (data, scales, zeros), n, k)
        if name == "w1":
            call.check(name, data, FP8 if is_fp8 else plain, ["E", n, "H"])
        if zeros is not None:
            raise TypeError(f"argument '{name}_zeros' is given with no weight_format; pass that too")
        if is_fp8:
            return Weights(data, fp8_scales(call, f"{name}_scale", scales, n, k, in_blocks=block_shape is not None))
        if scales is not None:
            raise TypeError(f"argument '{name}_scale' is given for {dtype} weights; pass FP8 weights, or no scales")
        return Weights(data)

    first = checked("w1", w1, zeros[0], 2 * width if function.is_gated else width, hidden_size)
    second, in_fp8 = checked("w2", w2, zeros[1], hidden_size, width), bool(is_fp8 or use_fp8)
    return Experts(
        first, second, settings["w1_bias"], settings["w2_bias"], (experts, hidden_size, width), dtype, function,
        bool(weights_on_input), bool(use_ue8m0) and in_fp8, in_fp8, casts_weights=in_fp8 and not is_fp8,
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
            raise ValueError(
                f"quant_config.{name} is not supported; use plain weights, FP8 with dynamic activation scales, "
                "or for four bits and int8 the keyword weight_format"
            )
    return {name: getattr(config, name, None) for name in keywords}
