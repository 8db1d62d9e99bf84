// RUN: tilewright-opt %s --tile-expand-sorts | FileCheck %s

// Only the steps between warps, in the last two phases, need another layout.
// CHECK-NOT: convert_layout
// CHECK: distances = array<i64: 32, 16, 8, 4, 2, 1>
// CHECK: "tile.convert_layout"
// CHECK-NEXT: distances = array<i64: 64>
// CHECK-NEXT: "tile.convert_layout"
// CHECK: distances = array<i64: 128, 64>
// CHECK-NOT: "tile.sort"
func.func @sort(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  %r = "tile.sort"(%ns) {axis = 0 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">)
  return
}
