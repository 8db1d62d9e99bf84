// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!row = tensor<128xf32, "reg[4x1@0] lane[32x4@0] warp[]">

// CHECK-LABEL: @a_common_divisor
// CHECK: llvm.nvvm.rcp.approx.ftz.f
// CHECK-NOT: {{llvm.nvvm.rcp|llvm.fdiv}}
// CHECK: } else {
// CHECK-COUNT-4: llvm.fdiv
func.func @a_common_divisor(%y: f32) attributes {tile.warps = 1} {
  %indices = "tile.arange"() : () -> tensor<128xi32, "reg[4x1@0] lane[32x4@0] warp[]">
  %x = "tile.cast"(%indices) : (tensor<128xi32, "reg[4x1@0] lane[32x4@0] warp[]">) -> !row
  %divisors = "tile.splat"(%y) : (f32) -> !row
  %quotients = "tile.div"(%x, %divisors) : (!row, !row) -> !row
  return
}

// CHECK-LABEL: @exact_and_fast
// CHECK: llvm.fdiv
// CHECK: llvm.intr.sqrt
// CHECK: llvm.nvvm.rcp.approx.ftz.f
// CHECK: llvm.nvvm.sqrt.approx.f
func.func @exact_and_fast(%x: f32, %y: f32) attributes {tile.warps = 1} {
  %a = "tile.div"(%x, %y) : (f32, f32) -> f32
  %b = "tile.sqrt"(%x) : (f32) -> f32
  %c = "tile.div"(%x, %y) {accuracy = "fast"} : (f32, f32) -> f32
  %d = "tile.sqrt"(%x) {accuracy = "fast"} : (f32) -> f32
  return
}
