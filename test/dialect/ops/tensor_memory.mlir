// RUN: tilewright-opt %s --target=sm_100a | tilewright-opt --target=sm_100a | FileCheck %s
!lhs = memref<128x128xf8E4M3FN, 3>
!rhs = memref<128x64xf8E5M2, 3>
!accumulator = memref<128x64xf32, 6>
!pair = memref<128x128xf32, 6>
!rows = memref<128x4xui8, 6>
!columns = memref<64x4xui8, 6>

// CHECK-LABEL: func.func @tensor_memory(
func.func @tensor_memory(%adds: i1) {
  // CHECK: "tile.tensor_pool"() {columns = 256 : i64, pair} : () -> !tile.tensor_pool
  %pool = "tile.tensor_pool"() {columns = 256, pair} : () -> !tile.tensor_pool
  // CHECK: "tile.tensor_buffer"() {column = 0 : i64} : () -> memref<128x64xf32, 6>
  %accumulator = "tile.tensor_buffer"() {column = 0} : () -> !accumulator
  // CHECK: "tile.tmem_load"({{.*}}) : (memref<128x64xf32, 6>) -> tensor<128x64xf32>
  %tile = "tile.tmem_load"(%accumulator) : (!accumulator) -> tensor<128x64xf32>
  // CHECK: "tile.tmem_store"({{.*}}) : (tensor<128x64xf32>, memref<128x64xf32, 6>) -> ()
  "tile.tmem_store"(%tile, %accumulator) : (tensor<128x64xf32>, !accumulator) -> ()

  %lhs = "tile.shared"() : () -> !lhs
  %rhs = "tile.shared"() : () -> !rhs
  %signal = "tile.mbarrier"() : () -> !tile.mbarrier
  // CHECK: "tile.tensor_mma"({{.*}}) : ({{.*}}, memref<128x64xf32, 6>, i1, !tile.mbarrier) -> ()
  "tile.tensor_mma"(%lhs, %rhs, %accumulator, %adds, %signal) : (!lhs, !rhs, !accumulator, i1, !tile.mbarrier) -> ()
  %rows = "tile.tensor_buffer"() : () -> !rows
  %columns = "tile.tensor_buffer"() : () -> !columns
  // CHECK: "tile.scaled_tensor_mma"({{.*}}) : ({{.*}}, memref<128x4xui8, 6>, memref<64x4xui8, 6>) -> ()
  "tile.scaled_tensor_mma"(%lhs, %rhs, %accumulator, %adds, %signal, %rows, %columns)
    : (!lhs, !rhs, !accumulator, i1, !tile.mbarrier, !rows, !columns) -> ()

  // Each block of a pair gives half of the columns.
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %copies = "tile.tensor_buffer"(%ring) : (!tile.ring) -> !pair
  %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  // CHECK: "tile.slot_buffer"({{.*}}) -> memref<128x128xf32, 6>
  %wide = "tile.slot_buffer"(%slot, %copies) : (!tile.slot, !pair) -> !pair
  // CHECK: "tile.tensor_mma"({{.*}}) {pair}
  "tile.tensor_mma"(%lhs, %rhs, %wide, %adds, %signal) {pair} : (!lhs, !rhs, !pair, i1, !tile.mbarrier) -> ()
  "tile.release"(%slot) : (!tile.slot) -> ()
  return
}
