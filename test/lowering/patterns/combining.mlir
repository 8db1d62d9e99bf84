// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: llvm.func @reduction
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync bfly
// CHECK-NOT: func.func
func.func @reduction(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<64xui32, "reg[2x1@0] lane[32x2@0] warp[4]">
  %r = "tile.reduce_with"(%ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<64xui32, "reg[2x1@0] lane[32x2@0] warp[4]">) -> (ui32)
  return
}

func.func private @first(%a: ui32, %b: ui32) -> ui32 attributes {tile.combiner} {
  return %a : ui32
}

// -----

// CHECK-LABEL: llvm.func @scan
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync bfly
func.func @scan(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<64xui32, "reg[2x1@0] lane[32x2@0] warp[4]">
  %r = "tile.scan_with"(%ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<64xui32, "reg[2x1@0] lane[32x2@0] warp[4]">) -> (tensor<64xui32, "reg[2x1@0] lane[32x2@0] warp[4]">)
  return
}

func.func private @first(%a: ui32, %b: ui32) -> ui32 attributes {tile.combiner} {
  return %a : ui32
}

// -----

func.func @between_warps(%n: ui32, %out: memref<?xui32, 1>) attributes {tile.warps = 4 : i64} {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">
  // expected-error @below {{tile.reduce_with moves elements between warps}}
  %r = "tile.reduce_with"(%ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32, "reg[2x1@0] lane[32x2@0] warp[4x64@0]">) -> (ui32)
  return
}

func.func private @first(%a: ui32, %b: ui32) -> ui32 attributes {tile.combiner} {
  return %a : ui32
}
