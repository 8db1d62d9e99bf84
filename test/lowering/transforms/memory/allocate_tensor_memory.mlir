// RUN: tilewright-opt %s --target sm_100a --tile-allocate --split-input-file --verify-diagnostics | FileCheck %s

// The first buffer is dead before the second is written. The pool is the next power of two.
// CHECK-LABEL: @columns_are_reused
// CHECK: "tile.tensor_pool"() {columns = 256 : i64, offset = 0 : i64}
// CHECK: "tile.tensor_buffer"() {column = 0 : i64} : () -> memref<128x96xf32, 6>
// CHECK: "tile.tensor_buffer"() {column = 0 : i64} : () -> memref<128x128xf32, 6>
// CHECK: "tile.tensor_buffer"() {column = 128 : i64} : () -> memref<64x24xf32, 6>
func.func @columns_are_reused() {
  scf.execute_region no_inline {
    %first = "tile.tensor_buffer"() : () -> memref<128x96xf32, 6>
    %second = "tile.tensor_buffer"() : () -> memref<128x128xf32, 6>
    %lasting = "tile.tensor_buffer"() : () -> memref<64x24xf32, 6>
    %0 = "tile.tmem_load"(%lasting) : (memref<64x24xf32, 6>) -> tensor<64x24xf32>
    %1 = "tile.tmem_load"(%first) : (memref<128x96xf32, 6>) -> tensor<128x96xf32>
    %2 = "tile.tmem_load"(%second) : (memref<128x128xf32, 6>) -> tensor<128x128xf32>
    %3 = "tile.tmem_load"(%lasting) : (memref<64x24xf32, 6>) -> tensor<64x24xf32>
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @every_stage_counts() {
  %ring = "tile.ring"() {stages = 3} : () -> !tile.ring
  // expected-error @below {{the kernel needs too much tensor memory}}
  // expected-error @below {{cause: it needs 768 columns at once and there are 512: 768 for 128 x 256 total}}
  %accumulator = "tile.tensor_buffer"(%ring) {label = "total"} : (!tile.ring) -> memref<128x256xf32, 6>
  return
}
