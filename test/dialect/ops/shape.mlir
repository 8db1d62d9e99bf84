// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @sources(
func.func @sources(%x: f32) {
  // CHECK: "tile.splat"({{.*}}) : (f32) -> tensor<4x112xf32>
  %a = "tile.splat"(%x) : (f32) -> tensor<4x112xf32>
  // CHECK: "tile.arange"() : () -> tensor<112xi32>
  %b = "tile.arange"() : () -> tensor<112xi32>
  return
}

// CHECK-LABEL: func.func @rearrangements(
func.func @rearrangements(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<1x8xf32>
  // CHECK: "tile.broadcast"({{.*}}) : (tensor<1x8xf32>) -> tensor<4x8xf32>
  %a = "tile.broadcast"(%xs) : (tensor<1x8xf32>) -> tensor<4x8xf32>
  // CHECK: "tile.reshape"({{.*}}) : (tensor<4x8xf32>) -> tensor<2x16xf32>
  %b = "tile.reshape"(%a) : (tensor<4x8xf32>) -> tensor<2x16xf32>
  // CHECK: "tile.transpose"({{.*}}) {order = array<i64: 1, 0>} : (tensor<2x16xf32>) -> tensor<16x2xf32>
  %c = "tile.transpose"(%b) {order = array<i64: 1, 0>} : (tensor<2x16xf32>) -> tensor<16x2xf32>
  // CHECK: "tile.extract"({{.*}}) {starts = array<i64: 15, 0>, steps = array<i64: -2, 1>} : (tensor<16x2xf32>) -> tensor<8x2xf32>
  %d = "tile.extract"(%c) {starts = array<i64: 15, 0>, steps = array<i64: -2, 1>} : (tensor<16x2xf32>) -> tensor<8x2xf32>
  // CHECK: "tile.concat"({{.*}}) {axis = 0 : i64} : (tensor<16x2xf32>, tensor<8x2xf32>) -> tensor<24x2xf32>
  %e = "tile.concat"(%c, %d) {axis = 0 : i64} : (tensor<16x2xf32>, tensor<8x2xf32>) -> tensor<24x2xf32>
  return
}

// CHECK-LABEL: func.func @one_element_becomes_a_scalar(
func.func @one_element_becomes_a_scalar(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<1x1xf32>
  // CHECK: "tile.reshape"({{.*}}) : (tensor<1x1xf32>) -> f32
  %a = "tile.reshape"(%xs) : (tensor<1x1xf32>) -> f32
  return
}

// CHECK-LABEL: func.func @layouts(
func.func @layouts(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  // CHECK: "tile.convert_layout"({{.*}}) : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<256xf32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  %a = "tile.convert_layout"(%xs) : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<256xf32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  // CHECK: "tile.warp_part"({{.*}}) {starts = array<i64: 32>} : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<32xf32, "reg[] lane[32x1@0] warp[]">
  %b = "tile.warp_part"(%xs) {starts = array<i64: 32>} : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<32xf32, "reg[] lane[32x1@0] warp[]">
  return
}
