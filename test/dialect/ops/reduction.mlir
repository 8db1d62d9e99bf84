// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @reductions(
func.func @reductions(%f32: f32, %i1: i1) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<4x8xf32>
  %ps = "tile.splat"(%i1) : (i1) -> tensor<8xi1>
  // CHECK: "tile.reduce"({{.*}}) {axis = 1 : i64, kind = "sum"} : (tensor<4x8xf32>) -> tensor<4xf32>
  %rows = "tile.reduce"(%xs) {axis = 1 : i64, kind = "sum"} : (tensor<4x8xf32>) -> tensor<4xf32>
  // CHECK: "tile.reduce"({{.*}}) {axis = 0 : i64, kind = "max"} : (tensor<4xf32>) -> f32
  %all = "tile.reduce"(%rows) {axis = 0 : i64, kind = "max"} : (tensor<4xf32>) -> f32
  // CHECK: "tile.reduce"({{.*}}) {axis = 0 : i64, kind = "max"} : (tensor<8xi1>) -> i1
  %any = "tile.reduce"(%ps) {axis = 0 : i64, kind = "max"} : (tensor<8xi1>) -> i1
  // CHECK: "tile.cumsum"({{.*}}) {axis = 0 : i64} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %running = "tile.cumsum"(%xs) {axis = 0 : i64} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// CHECK-LABEL: func.func @one_element_for_each_warp(
func.func @one_element_for_each_warp(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  // CHECK: "tile.warp_reduce"({{.*}}) {axis = 0 : i64, kind = "min"} : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<4xf32, "reg[] lane[32] warp[4x1@0]">
  %a = "tile.warp_reduce"(%xs) {axis = 0 : i64, kind = "min"} : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<4xf32, "reg[] lane[32] warp[4x1@0]">
  return
}
