// RUN: tilewright-opt %s --split-input-file --verify-diagnostics --convert-tile-to-nvgpu | FileCheck %s

// However many registers a thread has, there is one call, and percent signs are not conversions.
// CHECK:       llvm.mlir.global {{.*}}("block (%lld, %lld, %lld) [%3lld]: 5%% of %8.3f\0A\00")
// CHECK-LABEL: llvm.func @a_tile
// CHECK:       scf.for
// CHECK:       llvm.call @vprintf
// CHECK-NOT:   llvm.call
// CHECK:       llvm.return
!row = tensor<128xf32, "reg[4x1@0] lane[32x4@0] warp[]">
func.func @a_tile(%x: f32) attributes {tile.warps = 1} {
  %tile = "tile.splat"(%x) : (f32) -> !row
  %a = "tile.field"(%tile) {style = "8.3f"} : (!row) -> !tile.field
  "tile.print"(%a) {message = "5% of {}"} : (!tile.field) -> ()
  return
}

// -----

// A scalar's assertion has nothing to print, and one thread reports it.
// CHECK-LABEL: llvm.func @a_scalar
// CHECK:       scf.if
// CHECK:       llvm.icmp "eq"
// CHECK-NOT:   vprintf
// CHECK:       llvm.call @__assertfail
func.func @a_scalar(%ok: i1) attributes {tile.warps = 4} {
  "tile.assert"(%ok) {message = "no"} : (i1) -> ()
  return
}

// -----

!spread = tensor<32xi1, "reg[] lane[32x1@0] warp[]">
!held = tensor<32xi1, "reg[32x1@0] lane[32] warp[]">
func.func @two_layouts(%ok: i1) attributes {tile.warps = 1} {
  %a = "tile.splat"(%ok) : (i1) -> !spread
  %b = "tile.splat"(%ok) : (i1) -> !held
  %field = "tile.field"(%b) : (!held) -> !tile.field
  // expected-error @below {{the tiles of one message differ in layout}}
  // expected-error @below {{remedy: run --tile-assign-layouts first}}
  "tile.assert"(%a, %field) {message = "{}"} : (!spread, !tile.field) -> ()
  return
}
