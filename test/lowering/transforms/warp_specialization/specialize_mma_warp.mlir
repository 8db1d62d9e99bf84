// RUN: tilewright-opt %s --target sm_100a --tile-assign-layouts --tile-assign-swizzles --tile-select-tensor-mma --tile-canonicalize --tile-specialize-mma-warp | FileCheck %s
!in = memref<?x?xf16, strided<[?, 1]>, 1>
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!square = memref<128x128xf16, 3>
!accumulator = tensor<128x128xf32>

// The new role takes the operands and puts the result. The old one has no more use for the operands' ring.
// CHECK-LABEL: @one_warp_multiplies
// CHECK:      %[[OPERANDS:.*]] = "tile.ring"() {stages = 2
// CHECK:      %[[RESULTS:.*]] = "tile.ring"() {label = "accumulators", stages = 2
// CHECK-NEXT: "tile.tensor_buffer"(%[[RESULTS]])
// CHECK-NEXT: scf.execute_region
// CHECK:        "tile.take"(%[[OPERANDS]])
// CHECK:        %[[PUT:.*]] = "tile.put"(%[[RESULTS]])
// CHECK:        "tile.tensor_mma"
// CHECK-NEXT:   "tile.release"(%[[PUT]])
// CHECK:      } {tile.warps = 1
// CHECK-NEXT: scf.execute_region
// CHECK-NEXT:   %[[TAKEN:.*]] = "tile.take"(%[[RESULTS]])
// CHECK-NEXT:   "tile.slot_buffer"
// CHECK-NEXT:   "tile.tmem_load"
// CHECK-NEXT:   "tile.release"(%[[TAKEN]])
// CHECK-NEXT:   "tile.store"
func.func @one_warp_multiplies(%in: !in {tile.aligned}, %out: !out, %i: i64) {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %a = "tile.ring_buffer"(%ring) : (!tile.ring) -> !square
  %b = "tile.ring_buffer"(%ring) : (!tile.ring) -> !square
  scf.execute_region no_inline {
    %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    %x = "tile.slot_buffer"(%slot, %a) : (!tile.slot, !square) -> !square
    %y = "tile.slot_buffer"(%slot, %b) : (!tile.slot, !square) -> !square
    "tile.copy"(%in, %x, %i, %i) : (!in, !square, i64, i64) -> ()
    "tile.copy"(%in, %y, %i, %i) : (!in, !square, i64, i64) -> ()
    "tile.release"(%slot) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %slot = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %x = "tile.slot_buffer"(%slot, %a) : (!tile.slot, !square) -> !square
    %y = "tile.slot_buffer"(%slot, %b) : (!tile.slot, !square) -> !square
    %accumulator = "tile.dot"(%x, %y) : (!square, !square) -> !accumulator
    "tile.release"(%slot) : (!tile.slot) -> ()
    "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// Another role would not wait for this write.
// CHECK-LABEL: @an_operand_is_changed_first
// CHECK-NOT: accumulators
// CHECK:     "tile.clear"
// CHECK:     "tile.tensor_mma"
// CHECK:     } {tile.warps = 4
func.func @an_operand_is_changed_first(%in: !in {tile.aligned}, %out: !out, %i: i64) {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %a = "tile.ring_buffer"(%ring) : (!tile.ring) -> !square
  %b = "tile.ring_buffer"(%ring) : (!tile.ring) -> !square
  scf.execute_region no_inline {
    %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    %x = "tile.slot_buffer"(%slot, %a) : (!tile.slot, !square) -> !square
    %y = "tile.slot_buffer"(%slot, %b) : (!tile.slot, !square) -> !square
    "tile.copy"(%in, %x, %i, %i) : (!in, !square, i64, i64) -> ()
    "tile.copy"(%in, %y, %i, %i) : (!in, !square, i64, i64) -> ()
    "tile.release"(%slot) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %slot = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %x = "tile.slot_buffer"(%slot, %a) : (!tile.slot, !square) -> !square
    %y = "tile.slot_buffer"(%slot, %b) : (!tile.slot, !square) -> !square
    "tile.clear"(%x) : (!square) -> ()
    %accumulator = "tile.dot"(%x, %y) : (!square, !square) -> !accumulator
    "tile.release"(%slot) : (!tile.slot) -> ()
    "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}
