// RUN: tilewright-opt %s --tile-drop-unit-axes | FileCheck %s
!pages = memref<?x?x?xf16, strided<[?, ?, 1]>, 1>

// CHECK-LABEL: @a_matrix_of_a_larger_tensor
// CHECK-NEXT: %[[FROM:.*]] = "tile.index"(%arg0, %arg3) {axis = 1
// CHECK-NEXT: %[[TILE:.*]] = "tile.load"(%[[FROM]], %arg1, %arg2, %arg2){{.*}} -> tensor<16x8xf16>
// CHECK-NEXT: %[[TO:.*]] = "tile.index"(%arg0, %arg3) {axis = 0
// CHECK-NEXT: "tile.store"(%[[TILE]], %[[TO]], %arg2, %arg2)
// CHECK-NEXT: return
func.func @a_matrix_of_a_larger_tensor(%t: !pages, %fill: f16, %i: i64, %j: i64) {
  %box = "tile.load"(%t, %fill, %i, %j, %i) : (!pages, f16, i64, i64, i64) -> tensor<16x1x8xf16>
  %matrix = "tile.reshape"(%box) : (tensor<16x1x8xf16>) -> tensor<16x8xf16>
  %page = "tile.reshape"(%matrix) : (tensor<16x8xf16>) -> tensor<1x16x8xf16>
  "tile.store"(%page, %t, %j, %i, %i) : (tensor<1x16x8xf16>, !pages, i64, i64, i64) -> ()
  return
}

// CHECK-LABEL: @another_shape_and_the_contiguous_axis_stay
// CHECK-NOT: tile.index
func.func @another_shape_and_the_contiguous_axis_stay(%t: !pages, %fill: f16, %i: i64) {
  %box = "tile.load"(%t, %fill, %i, %i, %i) : (!pages, f16, i64, i64, i64) -> tensor<16x1x8xf16>
  %matrix = "tile.reshape"(%box) : (tensor<16x1x8xf16>) -> tensor<8x16xf16>
  %column = "tile.reshape"(%matrix) : (tensor<8x16xf16>) -> tensor<8x16x1xf16>
  "tile.store"(%column, %t, %i, %i, %i) : (tensor<8x16x1xf16>, !pages, i64, i64, i64) -> ()
  return
}
