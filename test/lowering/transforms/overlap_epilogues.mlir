// RUN: tilewright-opt %s --tile-assign-layouts --tile-assign-swizzles --tile-select-mma --tile-offload-stores --tile-overlap-epilogues | FileCheck %s
!out = memref<?x?xf16, strided<[?, 1]>, 1>
!square = memref<64x64xf16, 3>
!total = tensor<64x64xf32>

// The total goes from tile to tile. It is handed over beside the next product, or where there is none to come.
// CHECK-LABEL: @beside_the_next_product
// CHECK:      %[[LAST:.*]] = scf.for {{.*}} iter_args(
// CHECK:        scf.if
// CHECK:          "tile.put"
// CHECK:        scf.for {{.*}} iter_args(%[[SUM:.*]] = %
// CHECK:          %[[PRODUCT:.*]] = "tile.wgmma"
// CHECK-NEXT:     %[[KEPT:.*]] = scf.if
// CHECK-NEXT:       "tile.cast"(%[[SUM]])
// CHECK:            "tile.release"
// CHECK:            "tile.splat"
// CHECK:          } {tile.overlapped}
// CHECK-NEXT:     "tile.add"(%[[KEPT]], %[[PRODUCT]])
// CHECK:      scf.if
// CHECK-NEXT:   "tile.cast"(%[[LAST]])
func.func @beside_the_next_product(%out: !out {tile.aligned}, %i: i64, %n: i64, %other: !out) {
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  scf.execute_region no_inline {
    "tile.clear"(%other) : (!out) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.shared"() : () -> !square
    %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
    scf.for %tile = %i to %n step %one : i64 {
      %zeros = "tile.splat"(%zero) : (f32) -> !total
      %total = scf.for %k = %i to %n step %one iter_args(%sum = %zeros) -> !total : i64 {
        %product = "tile.dot"(%s, %s) : (!square, !square) -> !total
        %next = "tile.add"(%sum, %product) : (!total, !total) -> !total
        scf.yield %next : !total
      }
      %half = "tile.cast"(%total) : (!total) -> tensor<64x64xf16>
      "tile.store"(%half, %out, %tile, %i) : (tensor<64x64xf16>, !out, i64, i64) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// The next product needs the total's registers.
// CHECK-LABEL: @products_add_in_place
// CHECK-NOT: scf.if
func.func @products_add_in_place(%out: !out {tile.aligned}, %i: i64, %n: i64, %other: !out) {
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  scf.execute_region no_inline {
    "tile.clear"(%other) : (!out) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.shared"() : () -> !square
    %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
    scf.for %tile = %i to %n step %one : i64 {
      %zeros = "tile.splat"(%zero) : (f32) -> !total
      %total = scf.for %k = %i to %n step %one iter_args(%sum = %zeros) -> !total : i64 {
        %next = "tile.dot"(%s, %s, %sum) : (!square, !square, !total) -> !total
        scf.yield %next : !total
      }
      %half = "tile.cast"(%total) : (!total) -> tensor<64x64xf16>
      "tile.store"(%half, %out, %tile, %i) : (tensor<64x64xf16>, !out, i64, i64) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}
