"""Random problems, and their answers in float64."""

import torch
from torch.nn import functional

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16

ACTIVATIONS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu2": lambda x: x.relu() ** 2,
}


def cdiv(a, b):
    return -(-a // b)


def routing(kind, tokens, top_k, experts):
    ids = torch.rand(tokens, experts).topk(top_k).indices.int()
    if kind == "one expert":
        return torch.full_like(ids, experts - 1)
    if kind == "hot":
        return torch.rand(tokens, top_k).argsort().int()
    if kind == "holes":  # an expert with no rows, a token with no expert, and ids past either end
        ids[ids == 1] = -1
        ids[:1] = -1
        ids[1:2, 0] = experts
    return ids


def padded(x):
    """The same values as a column slice of a wider array, with NaN all round."""
    vector = 16 // x.itemsize
    wider = torch.full((*x.shape[:-2], x.shape[-2] + 2, (cdiv(x.shape[-1], vector) + 2) * vector), torch.nan)
    return wider.to(x.dtype)[..., 1:-1, vector : vector + x.shape[-1]].copy_(x)


def is_untouched_around(view):
    return view._base.float().isnan().sum() == view._base.numel() - view.numel()


def weights(experts, n, k, dtype):
    """Weights that keep values near 1, and their scales or None."""
    if dtype.itemsize > 1:
        return (torch.randn(experts, n, k) / max(k, 1) ** 0.5).to(dtype), None
    scales = (torch.rand(experts, cdiv(n, 128), cdiv(k, 128)) + 0.5) / max(k, 1) ** 0.5
    return torch.randn(experts, n, k).to(dtype), scales


def dequantised(x, scales, rows=1, columns=128):
    if scales is None:
        return x.double()
    each = scales.double().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return x.double() * each[..., : x.shape[-2], : x.shape[-1]]


def quantised(x, group=128, eps=1e-10, dtype=E4M3, ue8m0=False):
    """Each step is made in float64 and rounded to float32, which gives the correctly rounded result."""
    width, largest = x.shape[-1], torch.finfo(dtype).max
    groups = functional.pad(x.double(), (0, -width % group)).unflatten(-1, (cdiv(width, group), group))
    scales = (groups.abs().amax(-1).float().clamp(min=eps).double() / largest).float()
    if ue8m0:
        fraction, exponent = scales.clamp(min=1e-10).frexp()
        scales = torch.where(fraction == 0.5, fraction.double().ldexp(exponent), 2.0 ** exponent.double()).float()
    values = (groups / scales.double()[..., None]).float().clamp(-largest, largest).to(dtype)
    return values.flatten(-2)[..., :width], scales


def layer(
    x, w1, w2, topk_weights, topk_ids, activation="silu", apply_router_weight_on_input=False, *,
    expert_map=None, w1_scale=None, w2_scale=None, w1_bias=None, w2_bias=None, use_ue8m0=False,
):  # fmt: skip
    """It rounds and quantises where vLLM does, up to the second product."""

    def product(rows, w, scales, bias, expert):
        if scales is not None:
            rows = dequantised(*quantised(rows, ue8m0=use_ue8m0))
        matrix = dequantised(w[expert], None if scales is None else scales[expert], 128)
        return rows.double() @ matrix.T + (0 if bias is None else bias[expert].double())

    out, function = torch.zeros(x.shape, dtype=torch.float64), ACTIVATIONS[activation.removesuffix("_no_mul")]
    for name, expert in enumerate(range(len(w1)) if expert_map is None else expert_map.tolist()):
        tokens, choices = (topk_ids == name).nonzero(as_tuple=True)
        if expert < 0 or not len(tokens):
            continue
        p = topk_weights[tokens, choices, None].double()
        before, after = (p, 1) if apply_router_weight_on_input else (1, p)
        first = (product(x[tokens], w1, w1_scale, w1_bias, expert) * before).to(x.dtype)
        gate, up = (first, 1) if activation.endswith("_no_mul") else first.chunk(2, 1)
        middle = function(gate.double()).to(x.dtype) * up
        out.index_add_(0, tokens, product(middle, w2, w2_scale, w2_bias, expert) * after)
    return out


def layer_problem(tokens, hidden, width, dtype, kind="uniform", top_k=2, experts=4, gated=True):
    """Positional arguments and keywords for `fused_experts`.

    In FP8 the first product has so few bits that it is exact on any matrix unit. Otherwise a group's largest value
    would now and then round the other way, and re-quantising would turn that into a few percent of a whole row.
    For the same reason gates stay well below 5.9375, whose SiLU is one float32 step from a tie in bfloat16.
    """
    w1, w1_scale = weights(experts, width * (1 + gated), hidden, dtype)
    w2, w2_scale = weights(experts, hidden, width, dtype)
    x, scales = torch.randn(tokens, hidden).to(dtype), {}
    if w1_scale is not None:
        x = torch.randint(-3, 4, x.shape)
        x[:, ::128] = 7  # so that a group's scale is a power of two
        x = dequantised(x, 2.0 ** torch.randint(-4, -1, (tokens, cdiv(hidden, 128)))).to(BF16)
        w1, w1_scale = w1.half().round().to(dtype), (w1_scale * 512).round() / 512
        scales = {"w1_scale": w1_scale, "w2_scale": w2_scale}
    return [x, w1, w2, torch.rand(tokens, top_k) + 0.1, routing(kind, tokens, top_k, experts)], scales


def assert_rows_close(actual, expected, tolerance):
    """By the norm of each row, so that one wrong token shows. NaN fails, and a row of zeros must be exact."""
    assert actual.shape == expected.shape
    error, size = (actual.double() - expected).norm(dim=-1), expected.norm(dim=-1)
    assert (error <= tolerance * size).all(), (error / size).nan_to_num(0).max()


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    integer = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[actual.itemsize]
    assert torch.equal(actual.view(integer), expected.view(integer))
