// RUN: tilewright-opt %s --tile-assign-swizzles --tile-select-transfers --tile-canonicalize --tile-merge-guards --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
!in = memref<?x?xf16, strided<[?, 1]>, 1>
!tile = memref<64x64xf16, 3>

// The third load may start anywhere in a row, so it keeps a test of its own.
// CHECK-LABEL: @loads_of_one_slot
// CHECK:      %[[BOTH:.*]] = "tile.and"
// CHECK-NEXT: scf.if %[[BOTH]] {
// CHECK-NEXT:   "tile.tma_load"(%arg0,
// CHECK-NEXT:   "tile.tma_load"(%arg1,
// CHECK-NEXT: } else {
// CHECK-NEXT:   "tile.copy"(%arg0,
// CHECK-NEXT:   "tile.copy"(%arg1,
// CHECK-NEXT: } {tile.slow_else = "'arg1': {{.*}}"}
// CHECK:      scf.if
// CHECK-NEXT:   "tile.tma_load"(%arg1,
func.func @loads_of_one_slot(%a: !in {tile.aligned}, %b: !in {tile.aligned}, %i: i64) {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %xs = "tile.ring_buffer"(%ring) : (!tile.ring) -> !tile
  %ys = "tile.ring_buffer"(%ring) : (!tile.ring) -> !tile
  %zs = "tile.ring_buffer"(%ring) : (!tile.ring) -> !tile
  scf.execute_region no_inline {
    %zero = "tile.constant"() {value = 0 : i64} : () -> i64
    %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    %x = "tile.slot_buffer"(%slot, %xs) : (!tile.slot, !tile) -> !tile
    "tile.copy"(%a, %x, %i, %zero) : (!in, !tile, i64, i64) -> ()
    %y = "tile.slot_buffer"(%slot, %ys) : (!tile.slot, !tile) -> !tile
    "tile.copy"(%b, %y, %i, %zero) : (!in, !tile, i64, i64) -> ()
    %z = "tile.slot_buffer"(%slot, %zs) : (!tile.slot, !tile) -> !tile
    "tile.copy"(%b, %z, %i, %i) : (!in, !tile, i64, i64) -> ()
    "tile.release"(%slot) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  return
}

// REMARK: remark: fallback: for 'arg0'
