// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!pair = tensor<64xf32, "reg[2x1@0] lane[32x2@0] warp[]">

// CHECK-LABEL: @by_kind_of_number
// CHECK: %[[HALF:.*]] = llvm.mlir.constant(5.000000e-01 : f32)
// CHECK: llvm.fadd %{{.*}}, %[[HALF]] : f32
// CHECK: llvm.intr.maximum(%{{.*}}, %[[HALF]])
// CHECK: llvm.intr.smax(%arg1, %arg1)
// CHECK: llvm.intr.umax(%arg2, %arg2)
func.func @by_kind_of_number(%x: f32, %n: i32, %u: ui32) attributes {tile.warps = 1} {
  %half = "tile.constant"() {value = 0.5 : f32} : () -> f32
  %a = "tile.add"(%x, %half) : (f32, f32) -> f32
  %b = "tile.maximum"(%x, %half) : (f32, f32) -> f32
  %c = "tile.maximum"(%n, %n) : (i32, i32) -> i32
  %d = "tile.maximum"(%u, %u) : (ui32, ui32) -> ui32
  return
}

// With no fast-math flag, nothing later may fuse them.
// CHECK-LABEL: @a_product_and_a_sum_stay_apart
// CHECK: %[[PRODUCT:.*]] = llvm.fmul %[[X:[0-9]+]], %[[X]] : f32
// CHECK-NEXT: llvm.fadd %[[PRODUCT]], %[[X]] : f32
// CHECK-NEXT: llvm.intr.fma(%[[X]], %[[X]], %[[X]]) :
func.func @a_product_and_a_sum_stay_apart(%x: f32) attributes {tile.warps = 1} {
  %a = "tile.mul"(%x, %x) : (f32, f32) -> f32
  %b = "tile.add"(%a, %x) : (f32, f32) -> f32
  %c = "tile.fma"(%x, %x, %x) : (f32, f32, f32) -> f32
  return
}

// CHECK-LABEL: llvm.func @__nv_expf(f32) -> f32
// CHECK: %[[WIDE:.*]] = llvm.fpext %{{.*}} : bf16 to f32
// CHECK-NEXT: %[[POWER:.*]] = llvm.call @__nv_expf(%[[WIDE]])
// CHECK-NEXT: llvm.fptrunc %[[POWER]] : f32 to bf16
func.func @narrow_floats_round_once(%x: bf16) attributes {tile.warps = 1} {
  %a = "tile.exp"(%x) : (bf16) -> bf16
  return
}

// CHECK-LABEL: llvm.func @exp2_is_one_instruction
// CHECK: llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz
// CHECK-NEXT: llvm.return
func.func @exp2_is_one_instruction(%x: f32) attributes {tile.warps = 1} {
  %a = "tile.exp2"(%x) : (f32) -> f32
  return
}

// CHECK-LABEL: llvm.func @equal_registers_are_computed_once
// CHECK: llvm.fneg
// CHECK-NOT: llvm.fneg
func.func @equal_registers_are_computed_once(%x: f32) attributes {tile.warps = 1} {
  %both = "tile.splat"(%x) : (f32) -> !pair
  %a = "tile.neg"(%both) : (!pair) -> !pair
  return
}

// NaN is unequal to everything, and less than nothing.
// CHECK-LABEL: llvm.func @comparisons
// CHECK: llvm.fcmp "une"
// CHECK: llvm.fcmp "olt"
// CHECK: %[[LESS:.*]] = llvm.icmp "ult" %arg1, %arg1
// CHECK: llvm.select %[[LESS]],
func.func @comparisons(%x: f32, %u: ui32) attributes {tile.warps = 1} {
  %a = "tile.compare"(%x, %x) {predicate = "ne"} : (f32, f32) -> i1
  %b = "tile.compare"(%x, %x) {predicate = "lt"} : (f32, f32) -> i1
  %c = "tile.compare"(%u, %u) {predicate = "lt"} : (ui32, ui32) -> i1
  %d = "tile.select"(%c, %x, %x) : (i1, f32, f32) -> f32
  return
}

// LLVM leaves a shift by the width or more undefined.
// CHECK-LABEL: llvm.func @long_shifts
// CHECK: %[[LAST:.*]] = llvm.mlir.constant(31 : i32)
// CHECK: llvm.inline_asm "shl.b32 $0, $1, $2;", "=r,r,r" %arg0, %arg1
// CHECK: %[[COUNT:.*]] = llvm.intr.umin(%arg1, %[[LAST]])
// CHECK: llvm.ashr %arg0, %[[COUNT]]
func.func @long_shifts(%n: i32, %count: i32) attributes {tile.warps = 1} {
  %a = "tile.shl"(%n, %count) : (i32, i32) -> i32
  %b = "tile.shr"(%n, %count) : (i32, i32) -> i32
  return
}

// CHECK-LABEL: llvm.func @log2_is_whole_at_powers_of_two
// CHECK: %[[LOG:.*]] = llvm.call @__nv_log2(%{{.*}}) : (f64) -> f64
// CHECK: %[[WHOLE:.*]] = llvm.intr.roundeven(%[[LOG]])
// CHECK: llvm.select %{{.*}}, %[[WHOLE]], %[[LOG]]
func.func @log2_is_whole_at_powers_of_two(%n: i64) attributes {tile.warps = 1} {
  %x = "tile.cast"(%n) : (i64) -> f64
  %a = "tile.log2"(%x) : (f64) -> f64
  return
}

// -----

!blocked = tensor<64xi32, "reg[2x1@0] lane[32x2@0] warp[]">
!strided = tensor<64xi32, "reg[2x32@0] lane[32x1@0] warp[]">

func.func @two_layouts() attributes {tile.warps = 1} {
  %a = "tile.arange"() : () -> !blocked
  // expected-error @below {{the layouts of tile.neg do not match}}
  %b = "tile.neg"(%a) : (!blocked) -> !strided
  return
}
