// RUN: tilewright-opt %s --convert-tile-to-nvgpu --target sm_89 --split-input-file --verify-diagnostics | FileCheck %s
!lhs = tensor<16x16xbf16, "reg[2x1@1, 2x8@0, 2x8@1] lane[4x2@1, 8x1@0] warp[]">
!rhs = tensor<16x16xbf16, "reg[2x1@0, 2x8@0, 2x8@1] lane[4x2@0, 8x1@1] warp[]">
!lhs8 = tensor<16x32xf8E4M3FN, "reg[4x1@1, 2x8@0, 2x16@1] lane[4x4@1, 8x1@0] warp[]">
!rhs8 = tensor<32x16xf8E5M2, "reg[4x1@0, 2x16@0, 2x8@1] lane[4x4@0, 8x1@1] warp[]">
!accumulator = tensor<16x16xf32, "reg[2x1@1, 2x8@0, 2x8@1] lane[4x2@1, 8x1@0] warp[]">

// One instruction for each 8 columns. The second MMA goes on from the first one's registers.
// CHECK-LABEL: llvm.func @dots
// CHECK: %[[ZERO:.*]] = llvm.mlir.constant(0.000000e+00 : f32)
// CHECK: %[[LEFT:.*]] = llvm.call_intrinsic "llvm.nvvm.mma.m16n8k16.row.col.bf16"({{.*}}, %[[ZERO]], %[[ZERO]], %[[ZERO]], %[[ZERO]])
// CHECK: %[[LAST:.*]] = llvm.extractvalue %[[LEFT]][3]
// CHECK: "llvm.nvvm.mma.m16n8k16.row.col.bf16"
// CHECK: "llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e5m2.f32"({{.*}}, %[[LAST]])
// CHECK: "llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e5m2.f32"
// CHECK-NOT: llvm.nvvm.mma
func.func @dots(%x: bf16, %y: f8E4M3FN, %z: f8E5M2) attributes {tile.warps = 1} {
  %a = "tile.splat"(%x) : (bf16) -> !lhs
  %b = "tile.splat"(%x) : (bf16) -> !rhs
  %first = "tile.mma_sync"(%a, %b) : (!lhs, !rhs) -> !accumulator
  %c = "tile.splat"(%y) : (f8E4M3FN) -> !lhs8
  %d = "tile.splat"(%z) : (f8E5M2) -> !rhs8
  %second = "tile.mma_sync"(%c, %d, %first) : (!lhs8, !rhs8, !accumulator) -> !accumulator
  return
}

// -----

!lhs = tensor<16x16xbf16, "reg[2x1@1, 2x8@0, 2x8@1] lane[4x2@1, 8x1@0] warp[]">

func.func @the_left_layout_on_the_right(%x: bf16) attributes {tile.warps = 1} {
  %a = "tile.splat"(%x) : (bf16) -> !lhs
  // expected-error @below {{these layouts are no fragments of a matrix instruction}}
  %b = "tile.mma_sync"(%a, %a) : (!lhs, !lhs) -> tensor<16x16xf32, "reg[2x1@1, 2x8@0, 2x8@1] lane[4x2@1, 8x1@0] warp[]">
  return
}
