// RUN: tilewright-opt %s --tile-assign-layouts --tile-split-roles --tile-cluster-loads | FileCheck %s
!vector = memref<?xf32, strided<[1]>, 1>
!tile = tensor<512xf32>
!large = tensor<8192xf32>

// CHECK-LABEL: @past_arithmetic_with_what_it_needs
// CHECK: "tile.add"
// CHECK-NEXT: "tile.load"(%arg0,
// CHECK-NEXT: "tile.load"(%arg1,
// CHECK-NEXT: "tile.sqrt"
func.func @past_arithmetic_with_what_it_needs(%s: !vector, %t: !vector, %fill: f32, %i: i64) {
  %a = "tile.load"(%s, %fill, %i) : (!vector, f32, i64) -> !tile
  %root = "tile.sqrt"(%a) : (!tile) -> !tile
  %j = "tile.add"(%i, %i) : (i64, i64) -> i64
  %b = "tile.load"(%t, %fill, %j) : (!vector, f32, i64) -> !tile
  %sum = "tile.add"(%root, %b) : (!tile, !tile) -> !tile
  "tile.store"(%sum, %s, %i) : (!tile, !vector, i64) -> ()
  return
}

// CHECK-LABEL: @not_past_a_store
// CHECK: "tile.store"
// CHECK-NEXT: "tile.load"
func.func @not_past_a_store(%s: !vector, %t: !vector, %fill: f32, %i: i64) {
  %a = "tile.load"(%s, %fill, %i) : (!vector, f32, i64) -> !tile
  "tile.store"(%a, %t, %i) : (!tile, !vector, i64) -> ()
  %b = "tile.load"(%t, %fill, %i) : (!vector, f32, i64) -> !tile
  "tile.store"(%b, %s, %i) : (!tile, !vector, i64) -> ()
  return
}

// CHECK-LABEL: @not_beyond_the_registers
// CHECK: "tile.sqrt"
// CHECK-NEXT: "tile.load"
func.func @not_beyond_the_registers(%s: !vector, %t: !vector, %fill: f32, %i: i64) attributes {tile.warps = 4} {
  %a = "tile.load"(%s, %fill, %i) : (!vector, f32, i64) -> !large
  %root = "tile.sqrt"(%a) : (!large) -> !large
  %b = "tile.load"(%t, %fill, %i) : (!vector, f32, i64) -> !large
  %sum = "tile.add"(%root, %b) : (!large, !large) -> !large
  "tile.store"(%sum, %s, %i) : (!large, !vector, i64) -> ()
  return
}
