// RUN: tilewright-opt %s --tile-assign-layouts --tile-assign-swizzles --tile-select-mma --tile-specialize-store-warp --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
!out = memref<?x?xf16, strided<[?, 1]>, 1>
!square = memref<64x64xf16, 3>
!accumulator = tensor<64x64xf32>

// CHECK-LABEL: @another_warp_stores
// CHECK:      %[[RING:.*]] = "tile.ring"() {drained, label = "results", stages = 1
// CHECK:      scf.for %[[TILE:.*]] = %arg1
// CHECK-NEXT:   "tile.take"(%[[RING]])
// CHECK-NEXT:   %[[FILLED:.*]] = "tile.slot_buffer"
// CHECK-NEXT:   "tile.store_buffer"(%[[FILLED]], %arg0, %[[TILE]], %arg1)
// CHECK:      } {tile.warps = 1
// CHECK:      "tile.wgmma"
// CHECK:      "tile.put"(%[[RING]])
// CHECK-NOT:  %arg0
// CHECK:      } {tile.warps = 4
func.func @another_warp_stores(%out: !out {tile.aligned}, %i: i64, %n: i64, %other: !out) {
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

// Another warp's store would not be ordered with this access.
// CHECK-LABEL: @the_tensor_is_also_cleared
// CHECK-NOT: tile.ring
func.func @the_tensor_is_also_cleared(%out: !out {tile.aligned}, %i: i64, %n: i64, %other: !out) {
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
      "tile.clear"(%out) : (!out) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// REMARK: remark: applied: stores given to a store warp
// REMARK: remark: missed: stores not given to a store warp
// REMARK-NEXT: cause: the kernel also accesses '{{.*}}' elsewhere
