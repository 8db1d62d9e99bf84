// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: llvm.inline_asm {{.*}}"{ not.b32 $0, $1; }", "=&r,r"
func.func @in_a_scope_of_its_own(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %r = "tile.inline_ptx"(%n) {text = "not.b32 $0, $1; // inverts", constraints = "=r,r",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui32)
  return
}

// -----

func.func @too_few_operands(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  // expected-error @below {{ptxas refuses this inline PTX for sm_90a}}
  %r = "tile.inline_ptx"(%n) {text = "add.s32 $0, $1;", constraints = "=r,r",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui32)
  return
}
