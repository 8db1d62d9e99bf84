// RUN: tilewright-opt %s --target sm_100a --tile-assign-layouts --tile-assign-swizzles --tile-select-tensor-mma --tile-canonicalize --tile-specialize-mma-warp --tile-select-2cta-mma | FileCheck %s
!in = memref<?x?xf16, strided<[?, 1]>, 1>
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!square = memref<128x128xf16, 3>
!accumulator = tensor<128x128xf32>

// CHECK-LABEL: @each_block_holds_half
// CHECK:     "tile.ring_buffer"{{.*}} memref<128x128xf16, 3>
// CHECK:     "tile.ring_buffer"{{.*}} memref<128x64xf16, 3>
// CHECK:     %[[RANK:.*]] = "tile.cluster_rank"
// CHECK:     %[[OFFSET:.*]] = "tile.mul"(%[[RANK]],
// CHECK:     %[[COLUMN:.*]] = "tile.add"(%arg2, %[[OFFSET]])
// CHECK:     "tile.copy"(%arg0, %{{.*}}, %arg2, %[[COLUMN]]) : (
// CHECK:     "tile.tensor_mma"({{.*}}) {pair} : (memref<128x128xf16, 3>, memref<128x64xf16, 3>, memref<128x128xf32, 6>,
func.func @each_block_holds_half(%in: !in {tile.aligned}, %out: !out, %i: i64) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %a = "tile.ring_buffer"(%ring) : (!tile.ring) -> !square
  %b = "tile.ring_buffer"(%ring) : (!tile.ring) -> !square
  scf.execute_region no_inline {
    %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    %x = "tile.slot_buffer"(%slot, %a) : (!tile.slot, !square) -> !square
    %y = "tile.slot_buffer"(%slot, %b) : (!tile.slot, !square) -> !square
    "tile.copy"(%in, %x, %i, %i) : (!in, !square, i64, i64) -> ()
    "tile.copy"(%in, %y, %i, %i) {multicast} : (!in, !square, i64, i64) -> ()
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

// CHECK-LABEL: @operands_may_differ_between_the_blocks
// CHECK-NOT: memref<128x64xf16, 3>
// CHECK:     "tile.tensor_mma"({{.*}}) : (
func.func @operands_may_differ_between_the_blocks(%in: !in {tile.aligned}, %out: !out, %i: i64) attributes {tile.cluster = array<i64: 2, 1, 1>} {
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
