"""The quick ways to a correctly rounded result, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from tilewright import sim

COUNT = 4096
PTX = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry each(.param .u64 data) {{
  .reg .u32 %index, %lane;
  .reg .u64 %at;
  .reg .{kind} %a, %b, %c;
  mov.u32 %index, %ctaid.x;
  mov.u32 %lane, %tid.x;
  mad.lo.u32 %index, %index, 128, %lane;
  ld.param.u64 %at, [data];
  mad.wide.u32 %at, %index, {row}, %at;
  ld.global.{kind} %a, [%at];
  ld.global.{kind} %b, [%at+{size}];
  ld.global.{kind} %c, [%at+{two}];
  {opcode}.{kind} %a, %a, %b, %c;
  st.global.{kind} [%at], %a;
  ret;
}}
"""


def results(opcode, operands):
    data, size = operands.T.copy(), operands.itemsize
    ptx = PTX.format(opcode=opcode, kind=f"f{8 * size}", size=size, two=2 * size, row=3 * size)
    assert not sim.run(ptx, grid=len(data) // 128, block=128, args=[data]).hazards
    return data[:, 0]


def hard_operands(rng, dtype, exponents):
    """Short factors give ties, and a third of the addends cancel the product or barely touch it."""
    bits = np.finfo(dtype).nmant + 1
    lengths = rng.choice([bits // 2, bits // 2 + 1, bits // 2 + 2, bits], (3, COUNT))
    a, b, c = (rng.integers(-(2**lengths), 2**lengths) | 1) * 2.0 ** (rng.integers(*exponents, (3, COUNT)) - lengths)
    near = -(a * b) * 2.0 ** -rng.choice([0, 0, bits, bits + 1, 2 * bits, 3 * bits], COUNT)
    return np.array([a, b, np.where(np.arange(COUNT) % 3, c, near)], dtype)


def exactly(operands):
    return [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in operands.T.tolist()]


@pytest.mark.parametrize("exponents", [(-3, 3), (-60, 60), (-510, -380), (380, 500)])
def test_float64_fma_rounds_once(rng, exponents):
    operands = hard_operands(rng, np.float64, exponents)
    assert results("fma.rn", operands).tolist() == [float(each) for each in exactly(operands)]


@pytest.mark.parametrize("flush", ["", ".ftz"])
def test_float32_fma_rounds_down_once(rng, flush):
    operands = hard_operands(rng, np.float32, (-8, 8))
    found = results(f"fma.rm{flush}", operands)
    bounds = zip(found.tolist(), exactly(operands), np.nextafter(found, np.float32(np.inf)).tolist(), strict=True)
    assert all(low <= exact < high for low, exact, high in bounds)
