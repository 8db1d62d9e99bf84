// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: llvm.func @steps
// CHECK-COUNT-2: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync bfly
// CHECK: llvm.intr.umin
// CHECK-NEXT: llvm.intr.umax
func.func @steps(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %apart = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  %ns = "tile.relabel"(%apart) : (tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  %r = "tile.compare_exchange"(%ns) {axis = 0 : i64, distances = array<i64: 2, 1>,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">) -> (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">)
  return
}

// -----

func.func @between_warps(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  // expected-error @below {{no warp holds keys that are 64 apart}}
  %r = "tile.compare_exchange"(%ns) {axis = 0 : i64, distances = array<i64: 64>,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">) -> (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">)
  return
}
