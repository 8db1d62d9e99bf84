// RUN: tilewright-opt %s --tile-assign-swizzles | FileCheck %s

// The widest panels that divide a row, so that nothing is padded. A panel has 8 rows at least.
// CHECK-LABEL: @by_the_length_of_a_row
// CHECK-NEXT: {inner = 1 : i64, panel = 128 : i64} : () -> memref<16x192xf16, 3>
// CHECK-NEXT: {inner = 1 : i64, panel = 64 : i64} : () -> memref<16x96xf16, 3>
// CHECK-NEXT: {inner = 1 : i64, panel = 32 : i64} : () -> memref<16x112xf16, 3>
// CHECK-NEXT: {inner = 1 : i64} : () -> memref<16x20xf16, 3>
// CHECK-NEXT: {inner = 1 : i64} : () -> memref<4x64xf16, 3>
func.func @by_the_length_of_a_row() {
  %a = "tile.shared"() : () -> memref<16x192xf16, 3>
  %b = "tile.shared"() : () -> memref<16x96xf16, 3>
  %c = "tile.shared"() : () -> memref<16x112xf16, 3>
  %d = "tile.shared"() : () -> memref<16x20xf16, 3>
  %e = "tile.shared"() : () -> memref<4x64xf16, 3>
  return
}

// CHECK-LABEL: @a_given_arrangement_stays
// CHECK-NEXT: {inner = 0 : i64, panel = 32 : i64}
func.func @a_given_arrangement_stays() {
  %a = "tile.shared"() {inner = 0, panel = 32} : () -> memref<64x64xf16, 3>
  return
}

// A dot takes 16-bit operands either way, so the copy decides.
// CHECK-LABEL: @as_the_copy_wants
// CHECK-NEXT: "tile.shared"() {inner = 1 : i64,
func.func @as_the_copy_wants(%b: memref<?x?xf16, strided<[?, 1]>, 1>, %x: f16, %i: i64) {
  %rhs = "tile.shared"() : () -> memref<32x64xf16, 3>
  "tile.copy"(%b, %rhs, %i, %i) : (memref<?x?xf16, strided<[?, 1]>, 1>, memref<32x64xf16, 3>, i64, i64) -> ()
  %lhs = "tile.splat"(%x) : (f16) -> tensor<64x32xf16>
  %accumulator = "tile.dot"(%lhs, %rhs) : (tensor<64x32xf16>, memref<32x64xf16, 3>) -> tensor<64x64xf32>
  return
}

// CHECK-LABEL: @but_8_bit_operands_lie_along_k
// CHECK-NEXT: "tile.shared"() {inner = 0 : i64,
func.func @but_8_bit_operands_lie_along_k(%b: memref<?x?xi8, strided<[?, 1]>, 1>, %x: i8, %i: i64) {
  %rhs = "tile.shared"() : () -> memref<32x64xi8, 3>
  "tile.copy"(%b, %rhs, %i, %i) : (memref<?x?xi8, strided<[?, 1]>, 1>, memref<32x64xi8, 3>, i64, i64) -> ()
  %lhs = "tile.splat"(%x) : (i8) -> tensor<64x32xi8>
  %accumulator = "tile.dot"(%lhs, %rhs) : (tensor<64x32xi8>, memref<32x64xi8, 3>) -> tensor<64x64xi32>
  return
}
