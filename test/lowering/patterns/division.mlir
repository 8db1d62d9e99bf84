// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s

// CHECK-LABEL: llvm.func @signed_division_floors
// CHECK: %[[TRUNCATED:.*]] = llvm.sdiv %arg0,
// CHECK: llvm.sub %[[TRUNCATED]],
func.func @signed_division_floors(%x: i64, %y: i64) attributes {tile.warps = 1} {
  %a = "tile.floordiv"(%x, %y) : (i64, i64) -> i64
  return
}

// CHECK-LABEL: llvm.func @by_a_power_of_two
// CHECK-NOT: {{llvm.[su]div}}
// CHECK: llvm.ashr %arg0,
// CHECK-NEXT: llvm.and %arg0,
func.func @by_a_power_of_two(%x: i64) attributes {tile.warps = 1} {
  %eight = "tile.constant"() {value = 8} : () -> i64
  %a = "tile.floordiv"(%x, %eight) : (i64, i64) -> i64
  %b = "tile.mod"(%x, %eight) : (i64, i64) -> i64
  return
}

// CHECK-LABEL: llvm.func @in_32_bits_where_both_fit
// CHECK: llvm.urem %{{.*}} : i32
func.func @in_32_bits_where_both_fit() attributes {tile.warps = 1} {
  %block = "tile.block_id"() {axis = 0} : () -> i64
  %blocks = "tile.num_blocks"() {axis = 1} : () -> i64
  %a = "tile.mod"(%block, %blocks) : (i64, i64) -> i64
  return
}

// Only the reciprocal takes a division, and it does not depend on the loop.
// CHECK-LABEL: llvm.func @by_a_divisor_that_a_loop_reuses
// CHECK: %[[ALL_ONES:.*]] = llvm.mlir.constant(-1 : i32)
// CHECK: scf.for
// CHECK: llvm.udiv %[[ALL_ONES]],
// CHECK-NOT: {{llvm.u(div|rem)}}
func.func @by_a_divisor_that_a_loop_reuses() attributes {tile.warps = 1} {
  %block = "tile.block_id"() {axis = 0} : () -> i64
  %blocks = "tile.num_blocks"() {axis = 1} : () -> i64
  scf.for %i = %block to %blocks step %blocks : i64 {
    %a = "tile.mod"(%i, %blocks) : (i64, i64) -> i64
  }
  return
}

// CHECK-LABEL: llvm.func @rounding_up_by_a_sum_that_cannot_wrap
// CHECK: %[[RAISED:.*]] = llvm.add
// CHECK-NEXT: %[[WORD:.*]] = llvm.trunc %[[RAISED]]
// CHECK: llvm.udiv %[[WORD]],
// CHECK-NOT: llvm.icmp
func.func @rounding_up_by_a_sum_that_cannot_wrap() attributes {tile.warps = 1} {
  %block = "tile.block_id"() {axis = 0} : () -> i64
  %seven = "tile.constant"() {value = 7} : () -> i64
  %a = "tile.ceildiv"(%block, %seven) : (i64, i64) -> i64
  return
}

// CHECK-LABEL: llvm.func @rounding_up_by_the_remainder
// CHECK: %[[FLOOR:.*]] = llvm.ashr %arg0,
// CHECK-NEXT: %[[REST:.*]] = llvm.and %arg0,
// CHECK-NEXT: llvm.icmp "ne" %[[REST]],
// CHECK: llvm.add %[[FLOOR]],
func.func @rounding_up_by_the_remainder(%x: i64) attributes {tile.warps = 1} {
  %eight = "tile.constant"() {value = 8} : () -> i64
  %a = "tile.ceildiv"(%x, %eight) : (i64, i64) -> i64
  return
}

// CHECK-LABEL: llvm.func @a_small_dividend_of_either_sign
// CHECK-NOT: llvm.sdiv
// CHECK: llvm.udiv %{{.*}} : i32
func.func @a_small_dividend_of_either_sign(%x: i32, %y: i64) attributes {tile.warps = 1} {
  %wide = "tile.cast"(%x) : (i32) -> i64
  %a = "tile.floordiv"(%wide, %y) : (i64, i64) -> i64
  return
}

// CHECK-LABEL: llvm.func @floats_by_their_exact_remainder
// CHECK: llvm.call @__nv_fmodf
func.func @floats_by_their_exact_remainder(%x: f32, %y: f32) attributes {tile.warps = 1} {
  %a = "tile.floordiv"(%x, %y) : (f32, f32) -> f32
  return
}
