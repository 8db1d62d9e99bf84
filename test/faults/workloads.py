"""The examples and the fault kernels, each with small inputs and its exact result.

Most run on one block, which then goes round each of its rings often enough to show a wrong count or parity.
"""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.ops.core.tiling import Tiling
from tilewright.ops.gemm.kernel import gemm_kernel
from tilewright.ops.gemm.schedulers import dense
from tilewright_dialect.targets import TARGETS, Feature

DISTINCT_TARGETS = ("sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a")  # each of the rest has the features of one
GPU_TARGETS = ("sm_80", "sm_89", "sm_90a")  # an H100 runs all three, the first two assembled anew for it

_HERE = Path(__file__).parent
_FAULTS = runpy.run_path(str(_HERE / "kernels.py"))
_FP8 = ml_dtypes.float8_e4m3fn


@dataclass(frozen=True, eq=False)
class Workload:
    """`inputs` takes a function that makes arrays, and gives the arguments and what the last array must become."""

    name: str
    kernel: tw.Kernel
    inputs: Callable
    grid: object = 1
    constants: dict = field(default_factory=dict)
    needs: Feature = Feature.NONE
    tolerance: float = 0  # for the few whose results are not whole numbers
    variants: tuple = ({},)  # keywords for `inputs`; the later ones lead down rarer paths
    short: dict = field(default_factory=dict)  # keywords for a run without TMA, which is slow to simulate

    @property
    def targets(self):
        return [name for name, target in TARGETS.items() if target.has(self.needs)]

    def arguments(self, **variant):
        """Small whole numbers, so that every result is exact."""
        rng = np.random.default_rng(0)
        return self.inputs(lambda *shape, dtype=np.float32: rng.integers(-3, 4, shape).astype(dtype), **variant)

    def compile(self, target):
        return self.kernel.options(target=target).compile(*self.arguments()[0], **self.constants)

    def check(self, built, launch):
        """Runs it through `launch(launcher, *arguments)`, and compares the result."""
        for variant in self.variants:
            arguments, expected = self.arguments(**variant)
            launch(built[self.grid] if self.grid else built, *arguments)
            result = next(each for each in reversed(arguments) if isinstance(each, np.ndarray))
            np.testing.assert_allclose(result.astype(np.float64), expected, rtol=0, atol=self.tolerance)


EXAMPLES, FAULTS = {}, {}


def _fault(**settings):
    def register(inputs):
        FAULTS[inputs.__name__] = Workload(inputs.__name__, _FAULTS[inputs.__name__], inputs, **settings)

    return register


def _example(name, inputs, kernel=None, **settings):
    """By default, the one kernel of the example with that name."""
    if kernel is None:
        script = runpy.run_path(str(_HERE.parents[1] / "examples" / f"{name}.py"))
        [kernel] = [each for each in script.values() if isinstance(each, tw.Kernel)]
    EXAMPLES[name] = Workload(name, kernel, inputs, **settings)


def _stale(*shape, dtype=np.float32):
    return np.full(shape, 77, dtype)


def _product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


def _blocks(x, rows, columns):
    """`x`, padded with zeros, as an array of blocks."""
    padded = np.pad(x, [(0, -x.shape[0] % rows), (0, -x.shape[1] % columns)])
    return padded.reshape(-1, rows, padded.shape[1] // columns, columns).swapaxes(1, 2)


def _matmul(array, m=260, n=16, k=104):
    a, b = array(m, k, dtype=np.float16), array(n, k, dtype=np.float16)
    return (a, b, _stale(m, n)), _product(a, b)


def _gather_rows(array):
    x, index = array(9, 40), np.array([3, -1, 8, 0, 3, 5, 7, -1, 2, 1])
    return (x, index, _stale(10, 40)), np.where(index[:, None] < 0, 0, x[index])


def _fp8_gemm(array, m=132, n=32, k=400):
    a, b = array(m, 400, dtype=_FP8)[:, :k], array(n, 400, dtype=_FP8)[:, :k]
    a_scales, b_scales = array(4, m).T[:, : tw.cdiv(k, 128)], array(1, 4)[:, : tw.cdiv(k, 128)]
    expected = _product(a * a_scales.repeat(128, 1)[:, :k], b * b_scales.repeat(128, 1)[:, :k])
    return (a, a_scales, b, b_scales, None, _stale(m, n), None), expected


def _fp8_gemm_short(array, m=132, k=400):
    (*operands, _, out, _), expected = _fp8_gemm(array, m, 32, k)
    return (*operands, out), expected


def _fp8_gemm_halves(array, m=200, k=272):
    """With a 16-bit result, a spare warp stores each tile beside the next one's dots."""
    (*operands, out), expected = _fp8_gemm_short(array, m, k)
    return (*operands, out.astype(np.float16)), expected.astype(np.float16)


def _moe_gemm(array, blocks=2, k=400):
    """With more steps than stages, the ring happens to order one tile's epilogue before the next one's."""
    a, b = array(20, k, dtype=_FP8), array(2, 32, k, dtype=_FP8)
    a_scales, b_scales, routes = array(20, 4), array(2, 1, 4), np.arange(128) * 3 % 128
    rows = (a * a_scales.repeat(128, 1)[:, :k])[np.arange(40) // 2]
    by_expert = [_product(rows, each) for each in b * b_scales.repeat(128, 2)[..., :k]]
    experts = np.argsort(routes)[:40, None] // 64
    expected = np.where(experts < blocks, np.where(experts, *by_expert[::-1]), 77)
    return (a, a_scales, b, b_scales, routes, np.arange(blocks), _stale(40, 32)), expected


def _normalised(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _attention(array, length=176):
    q, k, v = (array(1, length, 16, dtype=np.float16) for _ in range(3))
    scores = np.where(np.tri(length), _product(q[0], k[0]) / 4, -np.inf)
    return (q, k, v, _stale(1, length, 16)), _normalised(scores) @ v


def _softmax(array):
    x = array(2, 1000)
    return (x, _stale(2, 1000)), _normalised(x.astype(np.float64))


def _rms_norm(array):
    x, weight = array(2, 1000), array(1000)
    return (x, weight, _stale(2, 1000), 0.5), x * weight / np.sqrt((x * x).mean(1, np.float64, keepdims=True) + 0.5)


def _transpose(array):
    x = array(40, 60)
    return (x, _stale(60, 40)), x.T


def _cumsum(array):
    x = array(1700)
    return (x, np.zeros(7, np.int32), _stale(7), _stale(7), _stale(1700)), x.cumsum()


def _fp8_kernel(blocks):
    return gemm_kernel(dense, Tiling(64, 32, 3, warps=4, cluster=(1, blocks)), 128, False)


_SMALL_TILES = {"BM": 64, "BN": 16, "BK": 32}
_ONE_TILE = {"m": 64}
_example("matmul", _matmul, constants=_SMALL_TILES, short={"m": 68, "k": 40})
_example("matmul_roles", _matmul, constants=_SMALL_TILES, short={"m": 68, "k": 40})
_example("gather_rows", _gather_rows, grid=(2, 1), constants={"ROWS": 8, "COLS": 64})
_example("fp8_gemm", _fp8_gemm, _fp8_kernel(1), short=_ONE_TILE, needs=Feature.FP8)
_example("fp8_gemm_cluster", partial(_fp8_gemm, n=64), _fp8_kernel(2), grid=2, short=_ONE_TILE, needs=Feature.MULTICAST)
_example("fp8_gemm_short", _fp8_gemm_short, constants={"BM": 64, "STAGES": 3}, short=_ONE_TILE, needs=Feature.FP8)
EXAMPLES["fp8_gemm_halves"] = replace(
    EXAMPLES["fp8_gemm_short"],
    name="fp8_gemm_halves",
    inputs=_fp8_gemm_halves,
    variants=({}, {"m": 260, "k": 0}),
    short={"m": 132, "k": 144},
    needs=Feature.WGMMA,
)
_example(
    "moe_gemm",
    _moe_gemm,
    constants={"TOP_K": 2},
    variants=({}, {"k": 144}, {"k": 0}),
    short={"blocks": 1},
    needs=Feature.FP8,
)
_example("attention", _attention, grid=3, constants={"D": 16, "BM": 64, "BN": 32}, tolerance=4e-3)  # float16 weights
_example("softmax", _softmax, grid=2, constants={"WIDTH": 1024}, tolerance=1e-8)
_example("rms_norm", _rms_norm, grid=2, constants={"WIDTH": 1024}, tolerance=2e-6)
_example("transpose", _transpose)
_PARTS = runpy.run_path(str(_HERE.parents[1] / "examples" / "long_rows.py"))["softmax_part"].options(cluster=(1, 4))
_PART = {"WIDTH": 384, "STEP": 384}
_example("long_softmax", _softmax, _PARTS, grid=(2, 4), constants=_PART, tolerance=1e-8, needs=Feature.CLUSTERS)
_example("cumsum", _cumsum, grid=4, constants={"BLOCK": 256, "WINDOW": 2})


@_fault(variants=({}, {"width": 508}))
def zero_padding(array, width=512):
    x = array(5, 256)
    return (x, _stale(5, width), 2), np.pad(x[:2], [(0, 3), (128, 128)])[:, :width]


@_fault()
def ragged_tail(array):
    x = array(15, 144, dtype=np.float16)[:, :137]
    return (x, _stale(16, 16)), np.pad(_product(x, x), (0, 1))


@_fault()
def two_groups(array):
    x, y = array(70, 16), array(70, 16)
    return (x, y, _stale(16, 16)), _blocks(x - y, 16, 16).sum((0, 1)).T


@_fault()
def copy_then_transpose(array):
    x = array(32, 32)
    return (x, _stale(32, 32)), x.T + 1


@_fault()
def staged_output(array):
    a, b = array(64, 32, dtype=np.float16), array(64, 32, dtype=np.float16)
    return (a, b, _stale(64, 64, dtype=np.float16)), _product(a, b)


@_fault(needs=Feature.FP8)
def routed_fp8(array):
    tokens, weights, scales = array(20, 1104, dtype=_FP8), array(32, 1104, dtype=_FP8), array(18)
    routes = np.arange(50) * 7 % 20
    expected = _product(tokens[routes] * scales.repeat(64)[:1104], weights)
    return (tokens, routes, weights, scales, _stale(64, 32)), np.pad(expected, [(0, 14), (0, 0)])


@_fault()
def gather_into_dot(array):
    a, b, index = array(20, 32, dtype=np.float16), array(32, 32, dtype=np.float16), np.arange(64) * 7 % 20
    return (a, index, b, _stale(64, 32)), _product(a[index], b)


@_fault()
def moving_descriptors(array):
    a, b = array(64, 128, dtype=np.float16), array(16, 128, dtype=np.float16)
    return (a, b, _stale(64, 16)), _product(a, b)


@_fault()
def read_then_refill(array):
    x = array(40, 16)
    return (x, _stale(16, 16)), _blocks(x, 16, 16).sum((0, 1)).T


@_fault()
def staging_rewritten(array):
    return (_stale(48, 16),), np.arange(48)[:, None].repeat(16, 1)


@_fault(grid=None)
def ring_across_tiles(array):
    x = array(40, 64)
    return (x, _stale(40, 16)), x.reshape(40, 4, 16).sum(1)


@_fault()
def uneven_slots(array):
    x, y = array(52, 16), array(26, 16)
    return (x, y, _stale(16)), x.sum(0) + _blocks(y, 4, 16)[np.arange(7) % 3 != 1].sum((0, 1, 2))


@_fault()
def running_maximum(array):
    a, b = array(64, 160, dtype=np.float16), array(16, 160, dtype=np.float16)
    return (a, b, _stale(64, 16)), np.max([_product(a[:, :k], b[:, :k]) for k in range(0, 161, 32)], 0)


@_fault(variants=({}, {"steps": 0}))
def dot_after_dot(array, steps=3):
    a, b = array(64, 32, dtype=np.float16), array(48, 32, dtype=np.float16)[: 16 * steps]
    return (a, b, _stale(64, 16)), _product(a, b).reshape(64, steps, 16).max(1, initial=0)


@_fault(variants=({}, {"width": 15}))
def store_then_reload(array, width=16):
    x = array(16, 16)
    scratch = np.concatenate([x.T, x.T[8:] + 1]) * (np.arange(16) < width)
    return (x, _stale(32, 16)[:, :width], _stale(16, 16)), scratch[6:22].T + 1


@_fault()
def reused_bytes(array):
    x = array(32, 16)
    return (x, _stale(16, 16)), (x[:16] + 1 + x[16:]).T


@_fault()
def around_the_roles(array):
    x = array(64)
    return (x, _stale(64)), x + 2 * x[::-1]


@_fault(grid=2, needs=Feature.CLUSTERS)
def shared_between_blocks(array):
    x = array(80, 32)
    return (x, _stale(32, 32)), np.tile(x.reshape(5, 16, 32).sum(0), (2, 1))


@_fault(grid=2, short={"m": 300}, needs=Feature.TENSOR_MEMORY)
def paired_dot(array, m=1100):
    return _matmul(array, m, 32, 64)


@_fault(needs=Feature.TENSOR_MEMORY)
def scales_rewritten(array):
    a, b, exponents = array(128, 384, dtype=_FP8), array(32, 384, dtype=_FP8), array(128, 12) // 2
    factors = (2**exponents).repeat(32, 1)
    return (a, b, (exponents + 127).astype(np.uint8), _stale(128, 32)), _product(a * factors, b * factors[:32])


@_fault(needs=Feature.TMA)
def running_sum_of_a_block(array):
    a, b, expected = array(640, 32, dtype=np.float16), array(32, 32, dtype=np.float16), _stale(64, 32)
    for tile in np.split(_product(a, b), 10):
        expected = tile + np.pad(expected[16:], [(0, 16), (0, 0)])
    return (a, b, _stale(1, 64, 32)), expected[None]


@_fault(grid=3, variants=({}, {"width": 254}))
def last_block(array, width=256):
    x = array(3, 256)
    return (x, _stale(3, 256)[:, :width], np.zeros(1, np.int32), _stale(width)), 2 * x.sum(0)[:width]


@_fault(grid=3)
def two_phases(array):
    x = array(3, 256)
    return (x, _stale(3, 256), np.zeros(1, np.int32), _stale(3, 192)), 2 * (np.roll(x, -1, 0)[:, 64:] + 1)


@_fault(grid=3)
def counted_wait(array):
    x = array(2, 256)
    return (x, _stale(2, 256), np.zeros(1, np.int32), _stale(2, 256)), 2 * (x + 1)


@_fault(grid=2, needs=Feature.CLUSTERS)
def neighbour_rows(array):
    x = array(6, 256)
    return (x, _stale(6, 256)), x[np.arange(6) ^ 1]


WORKLOADS = EXAMPLES | FAULTS


def on_targets(workloads, allowed=DISTINCT_TARGETS):
    """The pairs of a workload's name and a target that has what it needs."""
    return [(name, target) for name, workload in workloads.items() for target in workload.targets if target in allowed]


def check_in_simulator(name, target):
    """It assembles, gives the exact result, and draws neither a hazard nor a warning."""
    workload = WORKLOADS[name]
    with tw.simulate(target) as simulation:
        built = workload.compile(target)
        workload.check(built, lambda launcher, *arguments: launcher(*arguments))
    assert [str(warning) for report in simulation.reports for warning in report.warnings] == []
    assert built.cubin
