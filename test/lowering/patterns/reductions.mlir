// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!tile = tensor<8x8xi32, "reg[2x1@1] lane[4x2@1, 8x1@0] warp[]">
!row = tensor<32xi32, "reg[] lane[32x1@0] warp[]">

// A row lies in two registers of four lanes.
// CHECK-LABEL: llvm.func @in_registers_then_among_the_lanes_of_a_row
// CHECK-DAG: %[[ONE:.*]] = llvm.mlir.constant(1 : i32)
// CHECK-DAG: %[[TWO:.*]] = llvm.mlir.constant(2 : i32)
// CHECK: %[[OWN:.*]] = llvm.intr.smax(%arg0, %arg0)
// CHECK-NEXT: %[[OTHER:.*]] = nvvm.shfl.sync bfly %{{.*}}, %[[OWN]], %[[ONE]],
// CHECK-NEXT: %[[HALF:.*]] = llvm.intr.smax(%[[OWN]], %[[OTHER]])
// CHECK-NEXT: nvvm.shfl.sync bfly %{{.*}}, %[[HALF]], %[[TWO]],
// CHECK-NOT: nvvm.shfl
func.func @in_registers_then_among_the_lanes_of_a_row(%n: i32) attributes {tile.warps = 1} {
  %tile = "tile.splat"(%n) : (i32) -> !tile
  %a = "tile.reduce"(%tile) {axis = 1, kind = "max"} : (!tile) -> tensor<8xi32, "reg[] lane[4, 8x1@0] warp[]">
  return
}

// CHECK-LABEL: llvm.func @padding_is_neutral
// CHECK: %[[INFINITY:.*]] = llvm.mlir.constant(0x7F800000 : f32)
// CHECK: llvm.select %{{.*}}, %{{.*}}, %[[INFINITY]]
// CHECK-COUNT-5: nvvm.shfl.sync bfly
func.func @padding_is_neutral(%x: f32) attributes {tile.warps = 1} {
  %tile = "tile.splat"(%x) : (f32) -> tensor<30xf32, "reg[] lane[32x1@0] warp[]">
  %a = "tile.reduce"(%tile) {axis = 0, kind = "min"} : (tensor<30xf32, "reg[] lane[32x1@0] warp[]">) -> f32
  return
}

// CHECK-LABEL: llvm.func @a_scan
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl
func.func @a_scan() attributes {tile.warps = 1} {
  %row = "tile.arange"() : () -> !row
  %a = "tile.cumsum"(%row) {axis = 0} : (!row) -> !row
  return
}

// -----

!row = tensor<64xi32, "reg[] lane[32x1@0] warp[2x32@0]">

func.func @a_reduction_over_warps() attributes {tile.warps = 2} {
  %row = "tile.arange"() : () -> !row
  // expected-error @below {{this reduction moves elements between warps}}
  %a = "tile.reduce"(%row) {axis = 0, kind = "sum"} : (!row) -> i32
  return
}

// -----

!row = tensor<64xi32, "reg[] lane[32x1@0] warp[2x32@0]">

func.func @a_scan_over_warps() attributes {tile.warps = 2} {
  %row = "tile.arange"() : () -> !row
  // expected-error @below {{this scan moves elements between warps}}
  %a = "tile.cumsum"(%row) {axis = 0} : (!row) -> !row
  return
}
