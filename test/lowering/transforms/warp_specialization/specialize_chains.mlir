// DEFINE: %{split} = tilewright-opt %s --tile-assign-layouts --tile-pipeline-loops --tile-split-roles --tile-specialize-chains
// RUN: %{split} --target sm_100a | FileCheck %s
// RUN: %{split} --target sm_90a | FileCheck %s --check-prefix=HOPPER
!matrix = memref<?x?xf16, strided<[?, 1]>, 1>
!operand = tensor<128x128xf16>
!product = tensor<128x128xf32>

// CHECK:      %[[RING:.*]] = "tile.ring"() {elastic = 8 : i64, label = "operands"
// CHECK:      %[[NARROW:.*]] = "tile.cast"
// CHECK-NEXT: "tile.put"(%[[RING]])
// CHECK:      "tile.store"(%[[NARROW]],
// CHECK-NOT:  "tile.dot"
// CHECK:      tile.warps = 8
// CHECK:      "tile.take"(%[[RING]])
// CHECK:      "tile.dot"
// CHECK:      tile.warps = 4
// Each warpgroup has rows of its own, which stay in its registers.
// HOPPER-NOT: "operands"
func.func @chain(%a: !matrix {tile.aligned}, %b: !matrix {tile.aligned}, %out: memref<?x?xf32, strided<[?, 1]>, 1>, %n: i64) {
  %zero = "tile.constant"() {value = 0 : i64} : () -> i64
  %step = "tile.constant"() {value = 128 : i64} : () -> i64
  %fill = "tile.constant"() {value = 0.0 : f16} : () -> f16
  %nothing = "tile.constant"() {value = 0.0 : f32} : () -> f32
  %zeros = "tile.splat"(%nothing) : (f32) -> !product
  %sum = scf.for %j = %zero to %n step %step iter_args(%acc = %zeros) -> (!product) : i64 {
    %x = "tile.load"(%a, %fill, %j, %zero) : (!matrix, f16, i64, i64) -> !operand
    %first = "tile.dot"(%x, %x) : (!operand, !operand) -> !product
    %narrow = "tile.cast"(%first) : (!product) -> !operand
    %y = "tile.load"(%b, %fill, %j, %zero) : (!matrix, f16, i64, i64) -> !operand
    %second = "tile.dot"(%narrow, %y, %acc) : (!operand, !operand, !product) -> !product
    scf.yield %second : !product
  } {tile.stages = 2}
  "tile.store"(%sum, %out, %zero, %zero) : (!product, memref<?x?xf32, strided<[?, 1]>, 1>, i64, i64) -> ()
  return
}
