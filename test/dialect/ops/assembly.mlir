// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

func.func @halves(%n: ui32, %f: f32) {
  // CHECK: "tile.inline_ptx"({{.*}} -> (ui16, f16)
  %r:2 = "tile.inline_ptx"(%n) {text = "mov.b32 {$0, $1}, $2;", constraints = "=h,=h,r",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui16, f16)
  return
}
