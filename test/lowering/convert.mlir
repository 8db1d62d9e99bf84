// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=func.func

// A name becomes one that PTX takes, and a bool one byte.
// CHECK-LABEL: gpu.module @x1xx_kernel_module [#nvvm.target<chip = "sm_90a",
// CHECK: llvm.func @x1xx_kernel(%arg0: i8, %arg1: i16) attributes {nvvm.kernel, nvvm.reqntid = array<i32: 64, 1, 1>}
// CHECK-NOT: griddepcontrol
func.func @"1 \C3\A9"(%flag: i1, %x: f16) attributes {tile.warps = 2} {
  return
}

// CHECK-LABEL: llvm.func @a_dependent_launch
// CHECK: nvvm.griddepcontrol wait
// CHECK: llvm.store
func.func @a_dependent_launch(%t: memref<?xf32, strided<[1]>, 1>) attributes {tile.pdl, tile.warps = 1} {
  scf.execute_region no_inline {
    "tile.clear"(%t) : (memref<?xf32, strided<[1]>, 1>) -> ()
    scf.yield
  } {tile.first_warp = 0, tile.warps = 1}
  return
}

// -----

// expected-error @below {{the kernel's warps are not assigned}}
func.func @no_warps() {
  return
}

// -----

!buffer = memref<16x16xf16, 3>

func.func @an_op_that_a_pass_replaces() attributes {tile.warps = 1} {
  %s = "tile.shared"() {inner = 1, offset = 0} : () -> !buffer
  // expected-error @below {{tile.dot cannot be lowered as it is}}
  %accumulator = "tile.dot"(%s, %s) : (!buffer, !buffer) -> tensor<16x16xf32>
  return
}
