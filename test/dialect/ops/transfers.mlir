// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @by_each_thread(
func.func @by_each_thread(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<8x64xf16, 3>
  // CHECK: "tile.async_copy"({{.*}}) {vector = 8 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<8x64xf16, 3>, i64, i64) -> ()
  "tile.async_copy"(%t, %s, %i, %i) {vector = 8 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<8x64xf16, 3>, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @by_tensor_map(
func.func @by_tensor_map(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<16x64xf16, 3>
  // CHECK: "tile.tma_usable"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>) -> i1
  %usable = "tile.tma_usable"(%t) : (memref<?x?xf16, strided<[?, 1]>, 1>) -> i1
  // CHECK: "tile.mbarrier"() : () -> !tile.mbarrier
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  // CHECK: "tile.tma_load"({{.*}}) {box = array<i64: 8, 64>} : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<16x64xf16, 3>, !tile.mbarrier, i64, i64) -> ()
  "tile.tma_load"(%t, %s, %landed, %i, %i) {box = array<i64: 8, 64>} : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<16x64xf16, 3>, !tile.mbarrier, i64, i64) -> ()
  // CHECK: "tile.tma_store"({{.*}}) {accumulate, box = array<i64: 16, 64>} : (memref<16x64xf16, 3>, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  "tile.tma_store"(%s, %t, %i, %i) {accumulate, box = array<i64: 16, 64>} : (memref<16x64xf16, 3>, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @by_row(
func.func @by_row(%t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<64xf16, 3>
  // CHECK: "tile.mbarrier"() : () -> !tile.mbarrier
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  // CHECK: "tile.bulk_load"({{.*}}) : (memref<?xf16, strided<[1]>, 1>, memref<64xf16, 3>, !tile.mbarrier, i64) -> ()
  "tile.bulk_load"(%t, %s, %landed, %i) : (memref<?xf16, strided<[1]>, 1>, memref<64xf16, 3>, !tile.mbarrier, i64) -> ()
  // CHECK: "tile.bulk_store"({{.*}}) : (memref<64xf16, 3>, memref<?xf16, strided<[1]>, 1>, i64) -> ()
  "tile.bulk_store"(%s, %t, %i) : (memref<64xf16, 3>, memref<?xf16, strided<[1]>, 1>, i64) -> ()
  return
}
