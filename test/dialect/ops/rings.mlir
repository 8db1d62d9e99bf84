// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @hand_over(
func.func @hand_over(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64) {
  // CHECK: "tile.ring"() {label = "x", stages = 3 : i64} : () -> !tile.ring
  %ring = "tile.ring"() {label = "x", stages = 3 : i64} : () -> !tile.ring
  // CHECK: "tile.ring_buffer"({{.*}}) : (!tile.ring) -> memref<8x64xf16, 3>
  %buffer = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<8x64xf16, 3>
  scf.execute_region no_inline {
    // CHECK: "tile.put"({{.*}}) : (!tile.ring) -> !tile.slot
    %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    // CHECK: "tile.slot_buffer"({{.*}}) : (!tile.slot, memref<8x64xf16, 3>) -> memref<8x64xf16, 3>
    %target = "tile.slot_buffer"(%empty, %buffer) : (!tile.slot, memref<8x64xf16, 3>) -> memref<8x64xf16, 3>
    // CHECK: "tile.copy"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<8x64xf16, 3>, i64, i64) -> ()
    "tile.copy"(%t, %target, %i, %i) : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<8x64xf16, 3>, i64, i64) -> ()
    // CHECK: "tile.release"({{.*}}) : (!tile.slot) -> ()
    "tile.release"(%empty) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1 : i64}
  scf.execute_region no_inline {
    // CHECK: "tile.take"({{.*}}) : (!tile.ring) -> !tile.slot
    %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    // CHECK: "tile.release"({{.*}}) : (!tile.slot) -> ()
    "tile.release"(%full) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4 : i64}
  return
}
