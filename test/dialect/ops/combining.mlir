// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

func.func @tiles_of_mixed_types(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  %fs = "tile.splat"(%f) : (f32) -> tensor<256xf32>
  // CHECK: "tile.reduce_with"({{.*}} -> (ui32, f32)
  %total:2 = "tile.reduce_with"(%ns, %fs) {axis = 0 : i64, combiner = @pair,
    operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>, tensor<256xf32>) -> (ui32, f32)
  // CHECK: "tile.scan_with"({{.*}} -> (tensor<256xui32>, tensor<256xf32>)
  %running:2 = "tile.scan_with"(%ns, %fs) {axis = 0 : i64, combiner = @pair, reverse,
    operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>, tensor<256xf32>) -> (tensor<256xui32>, tensor<256xf32>)
  // CHECK: "tile.sort"({{.*}} -> tensor<5xui32>
  %least = "tile.sort"(%ns) {axis = 0 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>) -> (tensor<5xui32>)
  return
}

func.func @within_warps(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  // CHECK: "tile.warp_reduce_with"({{.*}} -> tensor<4xui32>
  %totals = "tile.warp_reduce_with"(%ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">) -> (tensor<4xui32>)
  // CHECK: "tile.compare_exchange"({{.*}} -> tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  %merged = "tile.compare_exchange"(%ns) {axis = 0 : i64, distances = array<i64: 2, 1>,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">) -> (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">)
  // CHECK: "tile.relabel"({{.*}} -> tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  %same = "tile.relabel"(%ns) : (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">) -> tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  return
}

// CHECK: func.func private @pair(
func.func private @pair(%a: ui32, %x: f32, %b: ui32, %y: f32) -> (ui32, f32) attributes {tile.combiner} {
  %sum = "tile.add"(%a, %b) : (ui32, ui32) -> ui32
  return %sum, %y : ui32, f32
}

func.func private @first(%a: ui32, %b: ui32) -> ui32 attributes {tile.combiner} {
  return %a : ui32
}
