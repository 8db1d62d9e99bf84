// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @views_of_a_tensor(
func.func @views_of_a_tensor(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64, %i32: i32) {
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  // CHECK: "tile.dim"({{.*}}) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> i64
  %rows = "tile.dim"(%t) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> i64
  // CHECK: "tile.index"({{.*}}) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64) -> memref<?xf16, strided<[1]>, 1>
  %row = "tile.index"(%t, %i) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64) -> memref<?xf16, strided<[1]>, 1>
  // CHECK: "tile.slice"({{.*}}) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> memref<?x?xf16, strided<[?, 1]>, 1>
  %top = "tile.slice"(%t, %i, %rows) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> memref<?x?xf16, strided<[?, 1]>, 1>
  // CHECK: "tile.permute"({{.*}}) {order = array<i64: 1, 0>} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xf16, strided<[1, ?]>, 1>
  %turned = "tile.permute"(%t) {order = array<i64: 1, 0>} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xf16, strided<[1, ?]>, 1>
  // CHECK: "tile.regroup"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>, i64) -> memref<?xf16, strided<[?]>, 1>
  %flat = "tile.regroup"(%t, %rows) : (memref<?x?xf16, strided<[?, 1]>, 1>, i64) -> memref<?xf16, strided<[?]>, 1>
  // CHECK: "tile.step"({{.*}}) {axis = 1 : i64, step = -2 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xf16, strided<[?, ?]>, 1>
  %odd = "tile.step"(%t) {axis = 1 : i64, step = -2 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xf16, strided<[?, ?]>, 1>
  // CHECK: "tile.reinterpret"({{.*}}) : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xi32, strided<[?, 1]>, 1>
  %pairs = "tile.reinterpret"(%t) : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xi32, strided<[?, 1]>, 1>
  // CHECK: "tile.has_strides"({{.*}}) {aligned} : (memref<?xf16, strided<[?]>, 1>) -> i1
  %dense = "tile.has_strides"(%flat) {aligned} : (memref<?xf16, strided<[?]>, 1>) -> i1
  // CHECK: "tile.gather"({{.*}}) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, tensor<8xi32>) -> memref<8x?xf16, strided<[?, 1]>, 1>
  %some = "tile.gather"(%t, %ns) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, tensor<8xi32>) -> memref<8x?xf16, strided<[?, 1]>, 1>
  // CHECK: "tile.subview"({{.*}}) {axes = array<i64: 1>} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64, i64) -> memref<?xf16, strided<[1]>, 1>
  %box = "tile.subview"(%t, %i, %i, %rows) {axes = array<i64: 1>} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64, i64) -> memref<?xf16, strided<[1]>, 1>
  return
}

// CHECK-LABEL: func.func @constant_ends_are_clamped(
func.func @constant_ends_are_clamped() {
  %s = "tile.shared"() : () -> memref<64xf16, 3>
  // CHECK: "tile.constant"() {value = 48 : i64} : () -> i64
  %start = "tile.constant"() {value = 48 : i64} : () -> i64
  // CHECK: "tile.constant"() {value = 100 : i64} : () -> i64
  %stop = "tile.constant"() {value = 100 : i64} : () -> i64
  // CHECK: "tile.slice"({{.*}}) {axis = 0 : i64} : (memref<64xf16, 3>, i64, i64) -> memref<16xf16, 3>
  %end = "tile.slice"(%s, %start, %stop) {axis = 0 : i64} : (memref<64xf16, 3>, i64, i64) -> memref<16xf16, 3>
  return
}
