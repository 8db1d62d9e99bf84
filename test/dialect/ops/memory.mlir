// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @registers(
func.func @registers(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %fill: f16, %i: i64) {
  // CHECK: "tile.load"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>, f16, i64, i64) -> tensor<8x64xf16>
  %tile = "tile.load"(%t, %fill, %i, %i) : (memref<?x?xf16, strided<[?, 1]>, 1>, f16, i64, i64) -> tensor<8x64xf16>
  // CHECK: "tile.load"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>, f16, i64, i64) -> f16
  %one = "tile.load"(%t, %fill, %i, %i) : (memref<?x?xf16, strided<[?, 1]>, 1>, f16, i64, i64) -> f16
  // CHECK: "tile.store"({{.*}}) : (tensor<8x64xf16>, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  "tile.store"(%tile, %t, %i, %i) : (tensor<8x64xf16>, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  // CHECK: "tile.atomic_add"({{.*}}) : (f16, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> f16
  %old = "tile.atomic_add"(%one, %t, %i, %i) : (f16, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> f16
  return
}

// CHECK-LABEL: func.func @extremes(
func.func @extremes(%t: memref<?xf32, strided<[1]>, 1>, %x: f32, %i: i64) {
  // CHECK: "tile.atomic_max"({{.*}}) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> f32
  %a = "tile.atomic_max"(%x, %t, %i) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> f32
  // CHECK: "tile.atomic_min"({{.*}}) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> f32
  %b = "tile.atomic_min"(%x, %t, %i) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> f32
  return
}

// CHECK-LABEL: func.func @buffers(
func.func @buffers(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64) {
  // CHECK: "tile.shared"() {inner = 1 : i64, label = "x", panel = 128 : i64} : () -> memref<8x64xf16, 3>
  %buffer = "tile.shared"() {inner = 1 : i64, label = "x", panel = 128 : i64} : () -> memref<8x64xf16, 3>
  // CHECK: "tile.clear"({{.*}}) : (memref<8x64xf16, 3>) -> ()
  "tile.clear"(%buffer) : (memref<8x64xf16, 3>) -> ()
  // CHECK: "tile.copy"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<8x64xf16, 3>, i64, i64) -> ()
  "tile.copy"(%t, %buffer, %i, %i) : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<8x64xf16, 3>, i64, i64) -> ()
  // CHECK: "tile.store_buffer"({{.*}}) {accumulate} : (memref<8x64xf16, 3>, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  "tile.store_buffer"(%buffer, %t, %i, %i) {accumulate} : (memref<8x64xf16, 3>, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @gathered_rows(
func.func @gathered_rows(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i32: i32, %fill: f16, %i: i64) {
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  // CHECK: "tile.constant"() {value = 0 : i64} : () -> i64
  %zero = "tile.constant"() {value = 0 : i64} : () -> i64
  // CHECK: "tile.gather"({{.*}}) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, tensor<8xi32>) -> memref<8x?xf16, strided<[?, 1]>, 1>
  %some = "tile.gather"(%t, %ns) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, tensor<8xi32>) -> memref<8x?xf16, strided<[?, 1]>, 1>
  // CHECK: "tile.load"({{.*}}) : (memref<8x?xf16, strided<[?, 1]>, 1>, f16, i64, i64) -> tensor<8x64xf16>
  %rows = "tile.load"(%some, %fill, %zero, %i) : (memref<8x?xf16, strided<[?, 1]>, 1>, f16, i64, i64) -> tensor<8x64xf16>
  return
}
