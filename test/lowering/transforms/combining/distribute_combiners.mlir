// RUN: tilewright-opt %s --tile-distribute-combiners | FileCheck %s

// The warps hold interleaved runs, which must be made unbroken first.
// CHECK-LABEL: @in_order
// CHECK: "tile.convert_layout"
// CHECK-NEXT: "tile.warp_reduce_with"
// CHECK-NEXT: "tile.convert_layout"{{.*}} -> tensor<4xui32, "reg[4x1@0] lane[32] warp[4]">
// CHECK-NEXT: "tile.reduce_with"
func.func @in_order(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x128@0] lane[32x1@0] warp[4x32@0]">
  %r = "tile.reduce_with"(%ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x128@0] lane[32x1@0] warp[4x32@0]">) -> (ui32)
  return
}

// CHECK-LABEL: @in_any_order
// CHECK: "tile.splat"
// CHECK-NEXT: "tile.warp_reduce_with"
func.func @in_any_order(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x128@0] lane[32x1@0] warp[4x32@0]">
  %r = "tile.reduce_with"(%ns) {axis = 0 : i64, combiner = @first, commutative,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x128@0] lane[32x1@0] warp[4x32@0]">) -> (ui32)
  return
}

func.func private @first(%a: ui32, %b: ui32) -> ui32 attributes {tile.combiner} {
  return %a : ui32
}
