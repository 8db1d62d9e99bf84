// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s
!wide = tensor<2xf32, "reg[2x1@0] lane[32] warp[]">
!narrow = tensor<2xf8E4M3FN, "reg[2x1@0] lane[32] warp[]">

// CHECK-LABEL: llvm.func @integers
// CHECK: llvm.sext %arg0 : i16 to i64
// CHECK: llvm.zext %arg1 : i16 to i64
// CHECK: llvm.icmp "ne" %arg0,
func.func @integers(%n: i16, %u: ui16) attributes {tile.warps = 1} {
  %a = "tile.cast"(%n) : (i16) -> i64
  %b = "tile.cast"(%u) : (ui16) -> i64
  %c = "tile.cast"(%n) : (i16) -> i1
  return
}

// CHECK-LABEL: llvm.func @a_float_saturates_but_its_bits_do_not
// CHECK: "llvm.fptosi.sat.i32.f32"(%[[X:[a-z0-9]+]])
// CHECK: llvm.bitcast %[[X]] : f32 to i32
func.func @a_float_saturates_but_its_bits_do_not(%x: f32) attributes {tile.warps = 1} {
  %a = "tile.cast"(%x) : (f32) -> i32
  %b = "tile.bitcast"(%x) : (f32) -> i32
  return
}

// CHECK-LABEL: llvm.func @fp8_goes_in_pairs
// CHECK: nvvm.convert.f32x2.to.f8x2 {{.*}}rnd = #nvvm.fp_rnd_mode<rn>, sat = #nvvm.sat_mode<satfinite>
// CHECK-NOT: nvvm.convert.f32x2.to.f8x2
// CHECK: nvvm.convert.f8x2.to.f16x2
// CHECK-NOT: nvvm.convert
func.func @fp8_goes_in_pairs(%x: f32) attributes {tile.warps = 1} {
  %pair = "tile.splat"(%x) : (f32) -> !wide
  %a = "tile.cast"(%pair) : (!wide) -> !narrow
  %b = "tile.cast"(%a) : (!narrow) -> !wide
  return
}
