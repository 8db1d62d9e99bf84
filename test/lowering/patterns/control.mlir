// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!pair = tensor<64xf32, "reg[2x1@0] lane[32x2@0] warp[]">

// CHECK-LABEL: llvm.func @a_carried_tile_is_its_registers
// CHECK: scf.for {{.*}} -> (f32, f32)
// CHECK: scf.yield %{{.*}}, %{{.*}} : f32, f32
func.func @a_carried_tile_is_its_registers(%x: f32, %n: i64) attributes {tile.warps = 1} {
  %one = "tile.constant"() {value = 1} : () -> i64
  %start = "tile.splat"(%x) : (f32) -> !pair
  %end = scf.for %i = %one to %n step %one iter_args(%now = %start) -> !pair : i64 {
    %next = "tile.neg"(%now) : (!pair) -> !pair
    scf.yield %next : !pair
  }
  return
}

// CHECK-LABEL: llvm.func @a_counter_that_may_wrap
// CHECK: %[[LIMIT:.*]] = llvm.intr.ssub.sat(%arg1, %[[TWO:.*]]) :
// CHECK: scf.while
// CHECK: ^bb0(%[[COUNT:.*]]: i64):
// CHECK-NEXT: %[[AGAIN:.*]] = llvm.icmp "slt" %[[COUNT]], %[[LIMIT]]
// CHECK-NEXT: %[[NEXT:.*]] = llvm.add %[[COUNT]], %[[TWO]]
// CHECK-NEXT: scf.yield %[[AGAIN]], %[[NEXT]]
// CHECK: scf.for
func.func @a_counter_that_may_wrap(%start: i64, %stop: i64) attributes {tile.warps = 1} {
  %two = "tile.constant"() {value = 2} : () -> i64
  scf.for %i = %start to %stop step %two : i64 {
  }
  scf.for %i = %two to %stop step %two : i64 {
  }
  return
}

// The warp's number comes through a shuffle, which makes it uniform. All the warps of a warpgroup give up
// registers, though only one of them runs the narrow role.
// CHECK-LABEL: llvm.func @roles
// CHECK-SAME: nvvm.minctasm = 1 : i32, nvvm.reqntid = array<i32: 384, 1, 1>
// CHECK: %[[WARP:.*]] = nvvm.shfl.sync idx
// CHECK: %[[IS_WIDE:.*]] = llvm.icmp "slt" %[[WARP]],
// CHECK: scf.if %[[IS_WIDE]] {
// CHECK-NEXT: nvvm.setmaxregister increase 232
// CHECK: llvm.intr.fabs
// CHECK-NEXT: } else {
// CHECK-NEXT: nvvm.setmaxregister decrease 40
// CHECK: scf.if
// CHECK: llvm.fneg
func.func @roles(%x: f32) attributes {tile.warps = 12} {
  scf.execute_region no_inline {
    %a = "tile.neg"(%x) : (f32) -> f32
    scf.yield
  } {tile.first_warp = 8, tile.registers = 40, tile.warps = 1}
  scf.execute_region no_inline {
    %a = "tile.abs"(%x) : (f32) -> f32
    scf.yield
  } {tile.first_warp = 0, tile.registers = 232, tile.warps = 8}
  return
}

// CHECK-LABEL: llvm.func @alone_on_its_sm
// CHECK-SAME: nvvm.minctasm = 1 : i32
func.func @alone_on_its_sm() attributes {tile.warps = 4, tile.shared_bytes = 120000} {
  return
}

// CHECK-LABEL: llvm.func @roles_that_keep_their_registers
// CHECK-NOT: {{minctasm|setmaxregister}}
func.func @roles_that_keep_their_registers() attributes {tile.warps = 5} {
  scf.execute_region no_inline { scf.yield } {tile.first_warp = 4, tile.warps = 1}
  scf.execute_region no_inline { scf.yield } {tile.first_warp = 0, tile.warps = 4}
  return
}

// -----

func.func @a_role_in_a_branch(%flag: i1) attributes {tile.warps = 1} {
  scf.if %flag {
    // expected-error @below {{this role is not at the top of its kernel}}
    scf.execute_region no_inline { scf.yield } {tile.first_warp = 0, tile.warps = 1}
  }
  return
}
