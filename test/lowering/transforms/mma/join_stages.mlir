// RUN: tilewright-opt %s --tile-assign-layouts --tile-pipeline-loops --tile-split-roles --tile-join-stages | FileCheck %s
!halves = memref<?x?xf16, strided<[?, 1]>, 1>
!floats = memref<?x?xf32, strided<[?, 1]>, 1>
!half = tensor<32x64xf16>
!whole = tensor<64x64xf16>
!acc = tensor<64x64xf32>

// CHECK: "tile.ring_buffer"{{.*}} memref<64x64xf16, 3>
// CHECK-NOT: "tile.ring_buffer"
// CHECK-NOT: "tile.concat"
func.func @two_halves(%x: !halves {tile.aligned}, %out: !floats, %i: i64, %j: i64, %float: f32) {
  %zero = "tile.constant"() {value = 0.0 : f16} : () -> f16
  %start = "tile.splat"(%float) : (f32) -> !acc
  %total = scf.for %k = %i to %j step %i iter_args(%acc = %start) -> !acc : i64 {
    %top = "tile.load"(%x, %zero, %i, %k) : (!halves, f16, i64, i64) -> !half
    %bottom = "tile.load"(%x, %zero, %j, %k) : (!halves, f16, i64, i64) -> !half
    %both = "tile.concat"(%top, %bottom) {axis = 0} : (!half, !half) -> !whole
    %sum = "tile.dot"(%both, %both, %acc) : (!whole, !whole, !acc) -> !acc
    scf.yield %sum : !acc
  }
  "tile.store"(%total, %out, %i, %i) : (!acc, !floats, i64, i64) -> ()
  return
}
