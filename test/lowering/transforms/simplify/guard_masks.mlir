// RUN: tilewright-opt %s --tile-guard-masks | FileCheck %s
!operand = tensor<64x64xf16>
!scores = tensor<64x64xf32>
!places = tensor<64x64xi64>

// The first mask hides the keys from %arg1 on. The corners of the second say nothing of what lies between.
// CHECK-LABEL: @masks
// CHECK:      scf.if
// CHECK-NEXT:   "tile.select"
// CHECK:      } else {
// CHECK-NOT:  scf.if
// CHECK:      "tile.select"
func.func @masks(%out: memref<?x?xf32, strided<[?, 1]>, 1>, %n: i64, %x: f16, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %step = "tile.constant"() {value = 64} : () -> i64
  %a = "tile.splat"(%x) : (f16) -> !operand
  %hidden = "tile.splat"(%fill) : (f32) -> !scores
  %ramp = "tile.arange"() : () -> tensor<64xi64>
  %row = "tile.reshape"(%ramp) : (tensor<64xi64>) -> tensor<1x64xi64>
  %offsets = "tile.broadcast"(%row) : (tensor<1x64xi64>) -> !places
  %end = "tile.splat"(%n) : (i64) -> !places
  scf.for %j = %zero to %n step %step : i64 {
    %scores = "tile.dot"(%a, %a, %hidden) : (!operand, !operand, !scores) -> !scores
    %first = "tile.splat"(%j) : (i64) -> !places
    %keys = "tile.add"(%first, %offsets) : (!places, !places) -> !places
    %is_real = "tile.compare"(%keys, %end) {predicate = "lt"} : (!places, !places) -> tensor<64x64xi1>
    %once = "tile.select"(%is_real, %scores, %hidden) : (tensor<64x64xi1>, !scores, !scores) -> !scores
    %mixed = "tile.xor"(%keys, %offsets) : (!places, !places) -> !places
    %is_seen = "tile.compare"(%mixed, %end) {predicate = "lt"} : (!places, !places) -> tensor<64x64xi1>
    %twice = "tile.select"(%is_seen, %once, %hidden) : (tensor<64x64xi1>, !scores, !scores) -> !scores
    "tile.store"(%twice, %out, %zero, %j) : (!scores, memref<?x?xf32, strided<[?, 1]>, 1>, i64, i64) -> ()
  }
  return
}
