// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!lhs = memref<64x32xf16, 3>
!rhs = memref<32x16xf16, 3>
!held = tensor<64x32xf16, "reg[2x1@1, 2x8@0, 4x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">
!accumulator = tensor<64x16xf32, "reg[2x1@1, 2x8@0, 2x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

// The first step along K overwrites the accumulator, and the second adds to it. Nothing reads it before the wait.
// CHECK-LABEL: llvm.func @from_shared_memory
// CHECK: nvvm.wgmma.fence.aligned
// CHECK: %[[FIRST:.*]] = nvvm.wgmma.mma_async {{.*}}<m = 64, n = 16, k = 16>, D[<f32>, <zero>], A[<f16>, <one>, <row>], B[<f16>, <one>, <col>]
// CHECK: nvvm.wgmma.mma_async %{{.*}}, %{{.*}}, %[[FIRST]], {{.*}} D[<f32>, <one>]
// CHECK: nvvm.wgmma.commit.group.sync.aligned
// CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
// CHECK-NEXT: %[[FINISHED:.*]] = llvm.inline_asm has_side_effects
// CHECK-NEXT: %[[REGISTER:.*]] = llvm.extractvalue %[[FINISHED]][0]
// CHECK: llvm.fneg %[[REGISTER]]
func.func @from_shared_memory() attributes {tile.warps = 4} {
  %a = "tile.shared"() {inner = 1, offset = 0, panel = 64} : () -> !lhs
  %b = "tile.shared"() {inner = 0, offset = 4096, panel = 64} : () -> !rhs
  %accumulator = "tile.wgmma"(%a, %b) {fence} : (!lhs, !rhs) -> !accumulator
  "tile.wait"() {pending = 0, until = "mma"} : () -> ()
  %negated = "tile.neg"(%accumulator) : (!accumulator) -> !accumulator
  return
}

// The last immediate says that B lies along N.
// CHECK-LABEL: llvm.func @from_registers
// CHECK-NOT: nvvm.wgmma.fence
// CHECK: "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {{.*}}, $12, 0, 1, 1, 1;"
// CHECK: "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {{.*}}, $12, 1, 1, 1, 1;"
func.func @from_registers(%x: f16) attributes {tile.warps = 4} {
  %a = "tile.splat"(%x) : (f16) -> !held
  %b = "tile.shared"() {inner = 1, offset = 0, panel = 32} : () -> !rhs
  %accumulator = "tile.wgmma"(%a, %b) : (!held, !rhs) -> !accumulator
  return
}

// -----

func.func @plain_rows() attributes {tile.warps = 4} {
  %s = "tile.shared"() {inner = 1, offset = 0} : () -> memref<64x64xf16, 3>
  // expected-error @below {{no descriptor can address this operand}}
  %accumulator = "tile.wgmma"(%s, %s) : (memref<64x64xf16, 3>, memref<64x64xf16, 3>) -> tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">
  return
}

// -----

func.func @two_warps_along_the_rows() attributes {tile.warps = 4} {
  %s = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> memref<64x64xf16, 3>
  // expected-error @below {{this layout splits a warpgroup}}
  %accumulator = "tile.wgmma"(%s, %s) : (memref<64x64xf16, 3>, memref<64x64xf16, 3>) -> tensor<64x64xf32, "reg[2x1@1, 2x8@0, 4x8@1, 2x32@0] lane[4x2@1, 8x1@0] warp[2x16@0, 2x32@1]">
  return
}
