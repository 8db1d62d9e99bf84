// RUN: tilewright-opt %s --tile-assign-layouts --split-input-file --verify-diagnostics | FileCheck %s
!rows = memref<?x?xf32, strided<[?, 1]>, 1>
!columns = memref<?x?xf32, strided<[1, ?]>, 1>
!tile = tensor<64x64xf32>

// Each thread holds a vector of 16 bytes along the tensor's unit-stride axis.
// CHECK-LABEL: @from_memory
// CHECK-SAME: tile.warps = 4
// CHECK: "tile.load"(%arg0, {{.*}} -> tensor<64x64xf32, "reg[4x1@1,
// CHECK: "tile.load"(%arg1, {{.*}} -> tensor<64x64xf32, "reg[4x1@0,
// CHECK-NOT: tile.convert_layout
func.func @from_memory(%a: !rows {tile.aligned}, %b: !columns {tile.aligned}, %fill: f32, %i: i64, %j: i64) {
  %x = "tile.load"(%a, %fill, %i, %i) : (!rows, f32, i64, i64) -> !tile
  %y = "tile.load"(%b, %fill, %i, %i) : (!columns, f32, i64, i64) -> !tile
  "tile.store"(%x, %a, %j, %j) : (!tile, !rows, i64, i64) -> ()
  "tile.store"(%y, %b, %j, %j) : (!tile, !columns, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_scattered_store_is_turned_first
// CHECK: %[[TURNED:.*]] = "tile.convert_layout"{{.*}} -> tensor<64x64xf32, "reg[4x1@0,
// CHECK-NEXT: "tile.store"(%[[TURNED]], %arg1,
func.func @a_scattered_store_is_turned_first(%a: !rows {tile.aligned}, %b: !columns {tile.aligned}, %fill: f32, %i: i64) {
  %x = "tile.load"(%a, %fill, %i, %i) : (!rows, f32, i64, i64) -> !tile
  "tile.store"(%x, %b, %i, %i) : (!tile, !columns, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_cheap_tile_is_made_twice_instead
// CHECK-DAG: "tile.splat"{{.*}} "reg[4x1@0,
// CHECK-DAG: "tile.splat"{{.*}} "reg[4x1@1,
// CHECK-NOT: tile.convert_layout
func.func @a_cheap_tile_is_made_twice_instead(%a: !rows {tile.aligned}, %b: !columns {tile.aligned}, %x: f32, %i: i64) {
  %tile = "tile.splat"(%x) : (f32) -> !tile
  "tile.store"(%tile, %a, %i, %i) : (!tile, !rows, i64, i64) -> ()
  "tile.store"(%tile, %b, %i, %i) : (!tile, !columns, i64, i64) -> ()
  return
}

// The accumulator's layout reaches the load, back through the loop.
// CHECK-LABEL: @dots_come_first
// CHECK: "tile.load"{{.*}} -> [[FRAGMENT:tensor<64x64xf32, "reg\[2x1@1, 2x8@0, 8x8@1\] lane\[4x2@1, 8x1@0\] warp\[4x16@0\]">]]
// CHECK-NEXT: scf.for {{.*}} -> ([[FRAGMENT]])
// CHECK-NEXT: "tile.dot"{{.*}} -> [[FRAGMENT]]
// CHECK-NOT: tile.convert_layout
func.func @dots_come_first(%c: !rows, %fill: f32, %i: i64, %n: i64) {
  %one = "tile.constant"() {value = 1} : () -> i64
  %s = "tile.shared"() : () -> memref<64x64xf16, 3>
  %start = "tile.load"(%c, %fill, %i, %i) : (!rows, f32, i64, i64) -> !tile
  %accumulator = scf.for %k = %i to %n step %one iter_args(%acc = %start) -> !tile : i64 {
    %next = "tile.dot"(%s, %s, %acc) : (memref<64x64xf16, 3>, memref<64x64xf16, 3>, !tile) -> !tile
    scf.yield %next : !tile
  }
  "tile.store"(%accumulator, %c, %i, %i) : (!tile, !rows, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_larger_tile_gets_more_warps
// CHECK-SAME: tile.warps = 8
func.func @a_larger_tile_gets_more_warps(%a: !rows, %x: f32, %i: i64) {
  %tile = "tile.splat"(%x) : (f32) -> tensor<128x64xf32>
  "tile.store"(%tile, %a, %i, %i) : (tensor<128x64xf32>, !rows, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_given_layout_stays
// CHECK: "tile.arange"() : () -> tensor<64xi32, "reg[2x32@0] lane[32x1@0] warp[]">
func.func @a_given_layout_stays(%t: memref<?xi32, strided<[1]>, 1>, %i: i64) attributes {tile.warps = 1} {
  %tile = "tile.arange"() : () -> tensor<64xi32, "reg[2x32@0] lane[32x1@0] warp[]">
  "tile.store"(%tile, %t, %i) : (tensor<64xi32, "reg[2x32@0] lane[32x1@0] warp[]">, memref<?xi32, strided<[1]>, 1>, i64) -> ()
  return
}

// -----

func.func @a_layout_for_other_warps() attributes {tile.warps = 4} {
  // expected-error @below {{this tile's layout does not fit}}
  // expected-error @below {{it is for 1 warps, and 4 run here}}
  %tile = "tile.arange"() : () -> tensor<32xi32, "reg[] lane[32x1@0] warp[]">
  return
}

// -----

func.func @too_large(%x: f32) attributes {tile.warps = 1} {
  %fits = "tile.splat"(%x) : (f32) -> tensor<128x128xf32>
  // expected-error @below {{this tile is too large for the registers}}
  // expected-error @below {{gives each thread 1024 elements, and the limit is 512}}
  %tile = "tile.splat"(%x) : (f32) -> tensor<256x128xf32>
  return
}
