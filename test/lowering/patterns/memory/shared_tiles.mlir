// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilewright-opt %s --convert-tile-to-nvgpu --target sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE --implicit-check-not=stmatrix
!buffer = memref<16x64xf16, 3>
!fragment = tensor<16x16xf16, "reg[2x1@1, 2x8@0, 2x8@1] lane[4x2@1, 8x1@0] warp[]">
!vectors = tensor<4x64xf16, "reg[8x1@1] lane[8x8@1, 4x1@0] warp[]">

// The address is swizzled.
// CHECK-LABEL: llvm.func @fragments
// CHECK: llvm.xor
// CHECK: nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<row>, num = 4
// HOPPER: nvvm.stmatrix {{.*}}layout = #nvvm.mma_layout<row>{{.*}} : !llvm.ptr<3>, i32, i32, i32, i32
// AMPERE-COUNT-4: llvm.store {{.*}} : i32, !llvm.ptr<3>
func.func @fragments(%fill: f16) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %buffer = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> !buffer
  %tile = "tile.load"(%buffer, %fill, %zero, %zero) : (!buffer, f16, i64, i64) -> !fragment
  "tile.store"(%tile, %buffer, %zero, %zero) : (!fragment, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: llvm.func @fragments_across_the_rows
// CHECK: nvvm.ldmatrix {{.*}}layout = #nvvm.mma_layout<col>, num = 4
func.func @fragments_across_the_rows(%fill: f16) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %buffer = "tile.shared"() {inner = 0, offset = 0, panel = 32} : () -> !buffer
  %tile = "tile.load"(%buffer, %fill, %zero, %zero) : (!buffer, f16, i64, i64) -> !fragment
  return
}

// CHECK-LABEL: llvm.func @vectors
// CHECK: llvm.load %{{.*}} {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xi32>
// CHECK-NOT: llvm.load
func.func @vectors(%fill: f16) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %buffer = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> !buffer
  %tile = "tile.load"(%buffer, %fill, %zero, %zero) : (!buffer, f16, i64, i64) -> !vectors
  return
}

// CHECK-LABEL: llvm.func @a_tile_that_may_lie_outside
// CHECK-NOT: ldmatrix
// CHECK: "@$1 ld.shared.b32
func.func @a_tile_that_may_lie_outside(%fill: f16, %row: i64) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %buffer = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> !buffer
  %tile = "tile.load"(%buffer, %fill, %row, %zero) : (!buffer, f16, i64, i64) -> !fragment
  return
}
