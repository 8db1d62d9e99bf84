// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @dots(
func.func @dots(%f16: f16) {
  %lhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x16xf16>
  %rhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x8xf16>
  %s = "tile.shared"() : () -> memref<16x8xf16, 3>
  // CHECK: "tile.dot"({{.*}}) : (tensor<16x16xf16>, tensor<16x8xf16>) -> tensor<16x8xf32>
  %first = "tile.dot"(%lhs_tile, %rhs_tile) : (tensor<16x16xf16>, tensor<16x8xf16>) -> tensor<16x8xf32>
  // CHECK: "tile.dot"({{.*}}) : (tensor<16x16xf16>, memref<16x8xf16, 3>, tensor<16x8xf32>) -> tensor<16x8xf32>
  %second = "tile.dot"(%lhs_tile, %s, %first) : (tensor<16x16xf16>, memref<16x8xf16, 3>, tensor<16x8xf32>) -> tensor<16x8xf32>
  return
}

// CHECK-LABEL: func.func @fp8_types_may_differ(
func.func @fp8_types_may_differ(%f8e4m3fn: f8E4M3FN, %f8e5m2: f8E5M2) {
  %lhs_tile = "tile.splat"(%f8e4m3fn) : (f8E4M3FN) -> tensor<16x32xf8E4M3FN>
  %rhs_tile = "tile.splat"(%f8e5m2) : (f8E5M2) -> tensor<32x8xf8E5M2>
  // CHECK: "tile.dot"({{.*}}) : (tensor<16x32xf8E4M3FN>, tensor<32x8xf8E5M2>) -> tensor<16x8xf32>
  %a = "tile.dot"(%lhs_tile, %rhs_tile) : (tensor<16x32xf8E4M3FN>, tensor<32x8xf8E5M2>) -> tensor<16x8xf32>
  return
}

// CHECK-LABEL: func.func @int8_accumulates_in_int32(
func.func @int8_accumulates_in_int32(%i8: i8) {
  %lhs_tile = "tile.splat"(%i8) : (i8) -> tensor<16x32xi8>
  %rhs_tile = "tile.splat"(%i8) : (i8) -> tensor<32x8xi8>
  // CHECK: "tile.dot"({{.*}}) : (tensor<16x32xi8>, tensor<32x8xi8>) -> tensor<16x8xi32>
  %a = "tile.dot"(%lhs_tile, %rhs_tile) : (tensor<16x32xi8>, tensor<32x8xi8>) -> tensor<16x8xi32>
  return
}

// CHECK-LABEL: func.func @instructions(
func.func @instructions(%f16: f16) {
  %lhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x16xf16>
  %rhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x8xf16>
  %lhs = "tile.shared"() : () -> memref<64x16xf16, 3>
  %rhs = "tile.shared"() : () -> memref<16x8xf16, 3>
  // CHECK: "tile.mma_sync"({{.*}}) : (tensor<16x16xf16>, tensor<16x8xf16>) -> tensor<16x8xf32>
  %a = "tile.mma_sync"(%lhs_tile, %rhs_tile) : (tensor<16x16xf16>, tensor<16x8xf16>) -> tensor<16x8xf32>
  // CHECK: "tile.wgmma"({{.*}}) {fence} : (memref<64x16xf16, 3>, memref<16x8xf16, 3>) -> tensor<64x8xf32>
  %b = "tile.wgmma"(%lhs, %rhs) {fence} : (memref<64x16xf16, 3>, memref<16x8xf16, 3>) -> tensor<64x8xf32>
  return
}

// CHECK-LABEL: func.func @block_scales(
func.func @block_scales(%f8: f8E4M3FN, %exponent: ui8) {
  %lhs = "tile.splat"(%f8) : (f8E4M3FN) -> tensor<16x64xf8E4M3FN>
  %rhs = "tile.splat"(%f8) : (f8E4M3FN) -> tensor<64x8xf8E4M3FN>
  %rows = "tile.splat"(%exponent) : (ui8) -> tensor<16x2xui8>
  %columns = "tile.splat"(%exponent) : (ui8) -> tensor<2x8xui8>
  // CHECK: "tile.dot_scaled"({{.*}}) : ({{.*}}, tensor<16x2xui8>, tensor<2x8xui8>) -> tensor<16x8xf32>
  %a = "tile.dot_scaled"(%lhs, %rhs, %rows, %columns)
    : (tensor<16x64xf8E4M3FN>, tensor<64x8xf8E4M3FN>, tensor<16x2xui8>, tensor<2x8xui8>) -> tensor<16x8xf32>
  return
}

// CHECK-LABEL: func.func @fp4(
func.func @fp4(%byte: ui8, %number: f32) {
  %pairs = "tile.splat"(%byte) : (ui8) -> tensor<32x32xui8>
  %rows = "tile.splat"(%byte) : (ui8) -> tensor<32x4xui8>
  %columns = "tile.splat"(%byte) : (ui8) -> tensor<4x32xui8>
  %unpacked = "tile.splat"(%number) : (f32) -> tensor<32x32xf32>
  // CHECK: "tile.dot_packed"({{.*}}) : ({{.*}}, tensor<4x32xui8>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %a = "tile.dot_packed"(%pairs, %pairs, %rows, %columns, %unpacked)
    : (tensor<32x32xui8>, tensor<32x32xui8>, tensor<32x4xui8>, tensor<4x32xui8>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return
}
