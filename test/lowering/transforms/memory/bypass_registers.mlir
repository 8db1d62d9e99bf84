// RUN: tilewright-opt %s --tile-bypass-registers | FileCheck %s
!halves = memref<?x?xf16, strided<[?, 1]>, 1>
!floats = memref<?x?xf32, strided<[?, 1]>, 1>
!buffer = memref<64x64xf16, 3>
!tile = tensor<64x64xf16>
!accumulator = tensor<64x64xf32>

// CHECK-LABEL: @operands_of_a_dot
// CHECK: %[[BUFFER:.*]] = "tile.shared"
// CHECK-NEXT: "tile.copy"(%arg0, %[[BUFFER]], %arg2, %arg2)
// CHECK-NOT: tile.load
// CHECK: %[[TURNED:.*]] = "tile.subview"(%[[BUFFER]], {{.*}} {axes = array<i64: 1, 0>}
// CHECK-NEXT: "tile.dot"(%[[BUFFER]], %[[TURNED]])
func.func @operands_of_a_dot(%a: !halves, %c: !floats, %i: i64) {
  %fill = "tile.constant"() {value = 0.0 : f16} : () -> f16
  %x = "tile.load"(%a, %fill, %i, %i) : (!halves, f16, i64, i64) -> !tile
  %y = "tile.transpose"(%x) {order = array<i64: 1, 0>} : (!tile) -> !tile
  %accumulator = "tile.dot"(%x, %y) : (!tile, !tile) -> !accumulator
  "tile.store"(%accumulator, %c, %i, %i) : (!accumulator, !floats, i64, i64) -> ()
  return
}

// CHECK-LABEL: @not_a_buffer_that_changes_before_the_dot
// CHECK: %[[OLD:.*]] = "tile.load"
// CHECK-NEXT: "tile.clear"
// CHECK-NEXT: "tile.dot"(%[[OLD]], %[[OLD]])
func.func @not_a_buffer_that_changes_before_the_dot(%c: !floats, %fill: f16) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %buffer = "tile.shared"() : () -> !buffer
  %x = "tile.load"(%buffer, %fill, %zero, %zero) : (!buffer, f16, i64, i64) -> !tile
  "tile.clear"(%buffer) : (!buffer) -> ()
  %accumulator = "tile.dot"(%x, %x) : (!tile, !tile) -> !accumulator
  "tile.store"(%accumulator, %c, %zero, %zero) : (!accumulator, !floats, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_tile_that_is_only_stored
// CHECK: "tile.copy"(%arg0, %[[BUFFER:[0-9]+]],
// CHECK-NEXT: "tile.store_buffer"(%[[BUFFER]], %arg1,
func.func @a_tile_that_is_only_stored(%a: !halves {tile.aligned}, %b: !halves {tile.aligned}, %i: i64) {
  %fill = "tile.constant"() {value = 0.0 : f16} : () -> f16
  %x = "tile.load"(%a, %fill, %i, %i) : (!halves, f16, i64, i64) -> !tile
  "tile.store"(%x, %b, %i, %i) : (!tile, !halves, i64, i64) -> ()
  return
}

// CHECK-LABEL: @but_not_to_a_tensor_that_is_unaligned
// CHECK: %[[TILE:.*]] = "tile.load"(%arg0,
// CHECK-NEXT: "tile.store"(%[[TILE]], %arg1,
func.func @but_not_to_a_tensor_that_is_unaligned(%a: !halves {tile.aligned}, %b: !halves, %i: i64) {
  %fill = "tile.constant"() {value = 0.0 : f16} : () -> f16
  %x = "tile.load"(%a, %fill, %i, %i) : (!halves, f16, i64, i64) -> !tile
  "tile.store"(%x, %b, %i, %i) : (!tile, !halves, i64, i64) -> ()
  return
}
