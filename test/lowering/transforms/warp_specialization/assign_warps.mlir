// DEFINE: %{assign} = tilewright-opt %s --tile-assign-warps --split-input-file --verify-diagnostics
// RUN: %{assign} | FileCheck %s --check-prefixes=CHECK,SPLIT
// RUN: %{assign} --target sm_80 | FileCheck %s --check-prefixes=CHECK,PLAIN
!large = tensor<8192xf32, "reg[32x1@0] lane[32x32@0] warp[8x1024@0]">

// Whole warpgroups come first. Registers move only between warpgroups, so the narrow role is padded to one.
// CHECK-LABEL: @registers_go_where_the_tiles_are
// SPLIT-SAME: tile.warps = 12 :
// SPLIT: } {tile.first_warp = 8 : i64, tile.registers = 72 : i64, tile.warps = 1 : i64}
// SPLIT: } {tile.first_warp = 0 : i64, tile.registers = 216 : i64, tile.warps = 8 : i64}
// PLAIN-SAME: tile.warps = 9 :
// PLAIN: } {tile.first_warp = 8 : i64, tile.warps = 1 : i64}
// PLAIN: } {tile.first_warp = 0 : i64, tile.warps = 8 : i64}
func.func @registers_go_where_the_tiles_are(%x: f32) {
  scf.execute_region no_inline { scf.yield } {tile.warps = 1}
  scf.execute_region no_inline {
    %tile = "tile.splat"(%x) : (f32) -> !large
    scf.yield
  } {tile.warps = 8}
  return
}

// CHECK-LABEL: @tiles_that_need_all_they_can_get
// SPLIT: tile.registers = 40 : i64, tile.warps = 1 : i64}
// SPLIT: tile.registers = 232 : i64, tile.warps = 8 : i64}
!huge = tensor<24576xf32, "reg[96x1@0] lane[32x96@0] warp[8x3072@0]">
func.func @tiles_that_need_all_they_can_get(%x: f32) {
  scf.execute_region no_inline { scf.yield } {tile.warps = 1}
  scf.execute_region no_inline {
    %tile = "tile.splat"(%x) : (f32) -> !huge
    %first = "tile.neg"(%tile) : (!huge) -> !huge
    %second = "tile.abs"(%tile) : (!huge) -> !huge
    %sum = "tile.add"(%first, %second) : (!huge, !huge) -> !huge
    scf.yield
  } {tile.warps = 8}
  return
}

// CHECK-LABEL: @no_padding_while_there_are_enough
// CHECK-SAME: tile.warps = 5 :
// CHECK-NOT: tile.registers
func.func @no_padding_while_there_are_enough(%x: f32) {
  scf.execute_region no_inline { scf.yield } {tile.warps = 1}
  scf.execute_region no_inline {
    %tile = "tile.splat"(%x) : (f32) -> tensor<4096xf32, "reg[32x1@0] lane[32x32@0] warp[4x1024@0]">
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @too_many_warps() {
  scf.execute_region no_inline { scf.yield } {tile.warps = 32}
  // expected-error @below {{the roles do not fit in a block}}
  // expected-error @below {{2 roles ask for 33 warps}}
  scf.execute_region no_inline { scf.yield } {tile.warps = 1}
  return
}
