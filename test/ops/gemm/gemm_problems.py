"""Random operands, float64 references, and outputs that are poisoned and lie inside a guard band."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tilewright as tw

E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
POISON = 24576.0  # exact in every output type, and far from any result
_GUARD = 8
_TOLERANCES = {BF16: 3e-3, np.float16: 1e-3, np.float32: 1e-3}  # Hopper's FP8 products keep about 13 bits


@dataclass
class Operand:
    """K is the last axis. One scale serves `span` rows, or there are none and that is 0."""

    data: np.ndarray
    scales: np.ndarray | None
    span: int

    @property
    def argument(self):
        return (self.data, self.scales) if self.span else self.data

    @property
    def exact(self):
        rows, k = self.data.shape[-2:]
        scales = self.scales.repeat(self.span, -2).repeat(128, -1)[..., :rows, :k] if self.span else 1
        return self.data.astype(np.float64) * scales

    def transposed(self):
        """With K before the rows, in memory too."""
        return Operand(self.data.mT.copy(), self.scales.mT.copy() if self.span else None, self.span)

    def spoil(self, rows):
        for each in (self.data, self.scales)[: 1 + bool(self.span)]:
            each[rows] = np.nan


def operand(rng, shape, span, dtype=None):
    """Scales of single rows are column-major and padded with NaN, as they are fastest."""
    *groups, rows, k = shape
    data = rng.standard_normal(shape, np.float32).astype(dtype or (E4M3 if span else BF16))
    if not span:
        return Operand(data, None, 0)
    scales = rng.uniform(0.25, 2, (*groups, tw.cdiv(rows, span), tw.cdiv(k, 128))).astype(np.float32)
    if span == 1:
        padded = np.full((*groups, tw.cdiv(k, 128), tw.cdiv(rows, 4) * 4), np.nan, np.float32).mT[..., :rows, :]
        padded[...], scales = scales, padded
    return Operand(data, scales, span)


def operands(rng, a_shape, b_shape, span):
    return operand(rng, a_shape, min(span, 1)), operand(rng, b_shape, span)


class Output:
    def __init__(self, shape, dtype=BF16):
        *groups, m, n = shape
        self.guarded = np.full((*groups, m + 2 * _GUARD, tw.cdiv(n, 8) * 8 + 2 * _GUARD), POISON, dtype)
        self._inside = np.s_[..., _GUARD : _GUARD + m, _GUARD : _GUARD + n]
        self.d = self.guarded[self._inside]

    def check(self, expected):
        """Row by row, so that one wrong row cannot hide. POISON, zeros and NaN in `expected` must be met exactly."""
        wanted, found = np.full(self.guarded.shape, POISON), self.guarded.astype(np.float64)
        wanted[self._inside] = expected
        is_exact = (wanted == POISON) | (wanted == 0) | np.isnan(wanted)
        np.testing.assert_array_equal(found[is_exact], wanted[is_exact])
        wanted[is_exact] = found[is_exact] = 0
        limit = _TOLERANCES[self.d.dtype.type]
        assert np.linalg.norm(found - wanted) <= limit * np.linalg.norm(wanted)
        assert (np.linalg.norm(found - wanted, axis=-1) <= 2 * limit * np.linalg.norm(wanted, axis=-1)).all()


class Simulated:
    """A back end for any target."""

    def __init__(self, target):
        self.target = target

    def launch(self, launcher, *args):
        with tw.simulate(self.target):
            launcher(*args)


def call(backend, function, *args, **kwargs):
    """Calls a GEMM on Operands, an Output, arrays and plain values. A back end moves only arrays that it is given."""
    arrays = {}

    def collect(value):
        if isinstance(value, Output):
            collect(value.guarded)
            return collect(value.d)
        if isinstance(value, Operand):
            return collect(value.argument)
        if isinstance(value, tuple):
            return tuple(map(collect, value))
        if isinstance(value, np.ndarray):
            arrays[id(value)] = value
        return value

    plain, keywords = collect(args), collect(tuple(kwargs.values()))

    def launcher(*moved):
        by_id = dict(zip(arrays, moved, strict=True))

        def put(value):
            return tuple(map(put, value)) if isinstance(value, tuple) else by_id.get(id(value), value)

        function(*put(plain), **dict(zip(kwargs, put(keywords), strict=True)))

    backend.launch(launcher, *arrays.values())
