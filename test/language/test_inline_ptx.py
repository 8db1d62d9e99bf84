"""The author's own PTX."""

import numpy as np
import pytest

import tilewright as tw

WIDEN_AND_COUNT = """
    .reg .b8 %byte<4>;  // $9 is no operand here
    mov.b32 {%byte0, %byte1, %byte2, %byte3}, $5;
    cvt.rn.f32.u8 $0, %byte0; cvt.rn.f32.u8 $1, %byte1; cvt.rn.f32.u8 $2, %byte2; cvt.rn.f32.u8 $3, %byte3;
    not.b32 $4, $5;
"""


@pytest.mark.parametrize("size", [7, 1024])
def test_packed_elements_and_several_results(backend, rng, size):
    @tw.kernel
    def widen(x, wide, inverted):
        tile, dtypes = tw.load(x, (0,), (size,)), (tw.float32, tw.uint8)
        floats, bits = tw.inline_asm_elementwise(WIDEN_AND_COUNT, "=f,=f,=f,=f,=r,r", [tile], dtypes, True, 4)
        tw.store(wide, (0,), floats)
        tw.store(inverted, (0,), bits)

    x = rng.integers(0, 256, size, dtype=np.uint8)
    wide, inverted = np.zeros(size, np.float32), np.zeros_like(x)
    backend.launch(widen[1], x, wide, inverted)
    np.testing.assert_array_equal(wide, x)
    np.testing.assert_array_equal(inverted, ~x)


def test_scalars_and_broadcast_arguments(backend, rng):
    def distance(a, b):
        """The text declares the very names that LLVM gives to registers."""
        text = ".reg .pred p; .reg .b32 %r<999>; setp.lt.s32 p, $1, $2; sub.s32 $0, $1, $2; @p neg.s32 $0, $0;"
        return tw.inline_asm_elementwise(text, "=r,r,r", (a, b), tw.int32)

    @tw.kernel
    def distances(x, out, farthest):
        row = tw.load(x, (0,), (8,))
        tw.store(out, (0, 0), distance(row[:, None], row) + distance(x[0], x[1]))
        farthest[0] = tw.reduce(
            row, 0, lambda a, b: tw.inline_asm_elementwise("max.s32 $0, $1, $2;", "=r,r,r", (a, b), a.dtype)
        )

    x, out, farthest = rng.integers(-99, 99, 8, dtype=np.int32), np.zeros((8, 8), np.int32), np.zeros(1, np.int32)
    backend.launch(distances[1], x, out, farthest)
    np.testing.assert_array_equal(out, abs(x[:, None] - x) + abs(x[0] - x[1]))
    assert farthest == x.max()


@pytest.mark.parametrize(
    ("text", "constraints", "message"),
    [
        ("mov.b32 $0, $2;", "=r,r", "a $ names no operand | write $0 to $1"),
        ("mov.b32 $0, ${1:x};", "=r,r", "a $ names no operand"),
        ("mov.b32 %0, %1;", "=r,r", "write operands as $0"),
        ("mov.b32 $0, $1", "=r,r", "end each instruction with a semicolon"),
        ("", "=r,r", "is not a whole statement"),
        ("} mov.b32 $0, $1; {", "=r,r", "its braces do not match"),
        ("mov.b32 $0, $1;\0", "=r,r", "the character '\\x00'"),
        ("ld.global.b32 $0, [$1];", "=r,r", "use tw.load and tw.store"),
        ("bar.sync 0; mov.b32 $0, $1;", "=r,r", "'bar' is not an instruction that only computes"),
        ("mov.u32 $0, %laneid;", "=r,r", "it names %laneid"),
        ("mov.b32 $0, $1;", "=r", "the constraints do not match the operands"),
        ("mov.b32 $0, $1;", "r,r", "write =r or =f"),
        ("mov.b32 $0, $1;", "=r,l", "the constraint 'l' does not fit"),
        ("add.s32 $0, $1;", "=r,r", "ptxas refuses this inline PTX for sm_90a"),
        (3, "=r,r", "the PTX must be a constant string"),
    ],
)
def test_bad_text_is_refused_at_its_line(refusal, text, constraints, message):
    @tw.kernel
    def faulty(x):
        x[0] = tw.inline_asm_elementwise(text, constraints, [x[0]], tw.int32)  # here

    assert message in refusal(faulty, np.zeros(8, np.int32))
