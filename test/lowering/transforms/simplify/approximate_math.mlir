// RUN: tilewright-opt %s --tile-approximate-math --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
!wide = tensor<128xf32>
!half = tensor<128xbf16>
!in = memref<?xf32, strided<[1]>, 1>
!out = memref<?xbf16, strided<[1]>, 1>

// A sum of positive terms cannot cancel.
// CHECK-LABEL: @softmax
// CHECK: %[[ROOT:.*]] = "tile.exp2"
// CHECK-NEXT: "tile.mul"(%[[ROOT]], %[[ROOT]])
// CHECK: "tile.div"({{.*}}) {accuracy = "fast"}
// REMARK: applied: exp approximated
// REMARK: applied: division approximated
func.func @softmax(%in: !in, %out: !out, %i: i64, %fill: f32) {
  %x = "tile.load"(%in, %fill, %i) : (!in, f32, i64) -> !wide
  %weights = "tile.exp"(%x) : (!wide) -> !wide
  %sum = "tile.reduce"(%weights) {kind = "sum", axis = 0} : (!wide) -> f32
  %sums = "tile.splat"(%sum) : (f32) -> !wide
  %shares = "tile.div"(%weights, %sums) : (!wide, !wide) -> !wide
  %rounded = "tile.cast"(%shares) : (!wide) -> !half
  "tile.store"(%rounded, %out, %i) : (!half, !out, i64) -> ()
  return
}

// CHECK-LABEL: @a_sum_that_may_cancel
// CHECK: "tile.exp"(%{{[0-9]+}}) :
// REMARK: slow path: exp to the full precision of float32; likely cost: about 8 instructions an element
// REMARK-NEXT: remedy: write fast=True in tw.exp
func.func @a_sum_that_may_cancel(%in: !in, %out: !out, %i: i64, %fill: f32) {
  %x = "tile.load"(%in, %fill, %i) : (!in, f32, i64) -> !wide
  %power = "tile.exp"(%x) : (!wide) -> !wide
  %sum = "tile.add"(%power, %x) : (!wide, !wide) -> !wide
  %rounded = "tile.cast"(%sum) : (!wide) -> !half
  "tile.store"(%rounded, %out, %i) : (!half, !out, i64) -> ()
  return
}
