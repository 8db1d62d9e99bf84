// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!row = tensor<2xi32, "reg[2x1@0] lane[32] warp[]">
!whole = tensor<128xi32, "reg[2x32@0] lane[32x1@0] warp[2x64@0]">
!part = tensor<32xi32, "reg[] lane[32x1@0] warp[]">

// Each thread holds 0 and 1. Reversing them costs no instruction.
// CHECK-LABEL: llvm.func @a_rearrangement_renames_registers
// CHECK-DAG: %[[ONE:.*]] = llvm.mlir.constant(1 : i32)
// CHECK-DAG: %[[ZERO:.*]] = llvm.mlir.constant(0 : i32)
// CHECK: llvm.xor %[[ONE]], %arg0
// CHECK-NEXT: llvm.xor %[[ZERO]], %arg0
func.func @a_rearrangement_renames_registers(%n: i32) attributes {tile.warps = 1} {
  %row = "tile.arange"() : () -> !row
  %reversed = "tile.extract"(%row) {starts = array<i64: 1>, steps = array<i64: -1>} : (!row) -> !row
  %both = "tile.splat"(%n) : (i32) -> !row
  %a = "tile.xor"(%reversed, %both) : (!row, !row) -> !row
  return
}

// CHECK-LABEL: llvm.func @a_warps_part
// CHECK: %[[FIRST:.*]] = llvm.xor
// CHECK-NEXT: %[[SECOND:.*]] = llvm.xor
// CHECK-NEXT: llvm.mul %[[SECOND]], %[[SECOND]]
// CHECK-NEXT: llvm.return
func.func @a_warps_part() attributes {tile.warps = 2} {
  %indices = "tile.arange"() : () -> !whole
  %all = "tile.not"(%indices) : (!whole) -> !whole
  %part = "tile.warp_part"(%all) {starts = array<i64: 32>} : (!whole) -> !part
  %a = "tile.mul"(%part, %part) : (!part, !part) -> !part
  return
}

// -----

!row = tensor<32xi32, "reg[] lane[32x1@0] warp[]">

// CHECK-LABEL: @between_lanes
// CHECK: nvvm.shfl.sync bfly
func.func @between_lanes() attributes {tile.warps = 1} {
  %row = "tile.arange"() : () -> !row
  %reversed = "tile.extract"(%row) {starts = array<i64: 31>, steps = array<i64: -1>} : (!row) -> !row
  return
}

// -----

!row = tensor<64xi32, "reg[] lane[32x1@0] warp[2x32@0]">

func.func @between_warps() attributes {tile.warps = 2} {
  %row = "tile.arange"() : () -> !row
  // expected-error @below {{this tile.extract moves elements between threads}}
  %reversed = "tile.extract"(%row) {starts = array<i64: 63>, steps = array<i64: -1>} : (!row) -> !row
  return
}
