// RUN: tilewright-opt %s --tile-assign-layouts --tile-assign-swizzles --tile-select-mma --tile-specialize-store-warp --tile-schedule-mma | FileCheck %s
!out = memref<?x?xf16, strided<[?, 1]>, 1>
!square = memref<64x64xf16, 3>
!accumulator = tensor<64x64xf32>

// The accumulator goes from tile to tile. It is stored beside the next MMA, or where there is none to come.
// CHECK-LABEL: @beside_the_next_mma
// CHECK:      %[[LAST:.*]] = scf.for {{.*}} iter_args(
// CHECK:        scf.if
// CHECK:          "tile.put"
// CHECK:        scf.for {{.*}} iter_args(%[[SUM:.*]] = %
// CHECK:          %[[MMA:.*]] = "tile.wgmma"
// CHECK-NEXT:     %[[KEPT:.*]] = scf.if
// CHECK:            "tile.cast"(%[[SUM]])
// CHECK:            "tile.release"
// CHECK:            "tile.splat"
// CHECK:          } {tile.overlapped}
// CHECK-NEXT:     "tile.add"(%[[KEPT]], %[[MMA]])
// CHECK:      scf.if
// CHECK:        "tile.cast"(%[[LAST]])
func.func @beside_the_next_mma(%out: !out {tile.aligned}, %i: i64, %n: i64, %other: !out) {
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  scf.execute_region no_inline {
    "tile.clear"(%other) : (!out) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.shared"() : () -> !square
    %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
    scf.for %tile = %i to %n step %one : i64 {
      %zeros = "tile.splat"(%zero) : (f32) -> !accumulator
      %accumulator = scf.for %k = %i to %n step %one iter_args(%sum = %zeros) -> !accumulator : i64 {
        %product = "tile.dot"(%s, %s) : (!square, !square) -> !accumulator
        %next = "tile.add"(%sum, %product) : (!accumulator, !accumulator) -> !accumulator
        scf.yield %next : !accumulator
      }
      %half = "tile.cast"(%accumulator) : (!accumulator) -> tensor<64x64xf16>
      "tile.store"(%half, %out, %tile, %i) : (tensor<64x64xf16>, !out, i64, i64) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// The next MMA needs the accumulator's registers, so the result is converted at once and held in fewer.
// CHECK-LABEL: @mmas_add_in_place
// CHECK:      scf.for {{.*}} iter_args(%[[HELD:.*]] = %{{.*}}) -> (tensor<64x64xf16
// CHECK:          "tile.wgmma"
// CHECK-NEXT:     scf.if
// CHECK:            "tile.store"(%[[HELD]],
// CHECK:          } {tile.overlapped}
// CHECK:        %[[HALF:.*]] = "tile.cast"
// CHECK:        scf.yield %[[HALF]]
func.func @mmas_add_in_place(%out: !out {tile.aligned}, %i: i64, %n: i64, %other: !out) {
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  scf.execute_region no_inline {
    "tile.clear"(%other) : (!out) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.shared"() : () -> !square
    %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
    scf.for %tile = %i to %n step %one : i64 {
      %zeros = "tile.splat"(%zero) : (f32) -> !accumulator
      %accumulator = scf.for %k = %i to %n step %one iter_args(%sum = %zeros) -> !accumulator : i64 {
        %next = "tile.dot"(%s, %s, %sum) : (!square, !square, !accumulator) -> !accumulator
        scf.yield %next : !accumulator
      }
      %half = "tile.cast"(%accumulator) : (!accumulator) -> tensor<64x64xf16>
      "tile.store"(%half, %out, %tile, %i) : (tensor<64x64xf16>, !out, i64, i64) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}
