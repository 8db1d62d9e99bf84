// RUN: tilewright-opt %s --tile-flatten-views | FileCheck %s
!cube = memref<?x?x?xf32, strided<[?, ?, 1]>, 1>
!rows = memref<?x?xf32, strided<[?, 1]>, 1>
!columns = memref<?x?xf32, strided<[1, ?]>, 1>
!some = memref<8x?xf32, strided<[?, 1]>, 1>

// t[i][:, i:j].T
// CHECK-LABEL: @a_chain_is_one_subview
// CHECK-NOT: {{tile.(index|slice|permute)}}
// CHECK: %[[VIEW:.*]] = "tile.subview"(%arg0, {{.*}} {axes = array<i64: 2, 1>}
// CHECK-NEXT: "tile.store"(%arg1, %[[VIEW]],
func.func @a_chain_is_one_subview(%t: !cube, %x: f32, %i: i64, %j: i64) {
  %plane = "tile.index"(%t, %i) {axis = 0} : (!cube, i64) -> !rows
  %part = "tile.slice"(%plane, %i, %j) {axis = 1} : (!rows, i64, i64) -> !rows
  %turned = "tile.permute"(%part) {order = array<i64: 1, 0>} : (!rows) -> !columns
  "tile.store"(%x, %turned, %i, %j) : (f32, !columns, i64, i64) -> ()
  return
}

// CHECK-LABEL: @the_extent_of_a_view_is_that_of_its_tensor
// CHECK-NEXT: %[[EXTENT:.*]] = "tile.dim"(%arg0) {axis = 1 : i64}
// CHECK-NEXT: "tile.store"(%arg1, %arg0, %[[EXTENT]], %[[EXTENT]])
func.func @the_extent_of_a_view_is_that_of_its_tensor(%t: !rows, %x: f32) {
  %turned = "tile.permute"(%t) {order = array<i64: 1, 0>} : (!rows) -> !columns
  %extent = "tile.dim"(%turned) {axis = 0} : (!columns) -> i64
  "tile.store"(%x, %t, %extent, %extent) : (f32, !rows, i64, i64) -> ()
  return
}

// The two accesses may then want the indices in different layouts.
// CHECK-LABEL: @each_access_has_its_own_gather
// CHECK: %[[FIRST:.*]] = "tile.gather"(%arg0,
// CHECK-NEXT: "tile.load"(%[[FIRST]],
// CHECK-NEXT: %[[SECOND:.*]] = "tile.gather"(%arg0,
// CHECK-NEXT: "tile.store"(%{{.*}}, %[[SECOND]],
func.func @each_access_has_its_own_gather(%t: !rows, %fill: f32, %i: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %indices = "tile.arange"() : () -> tensor<8xi32>
  %some = "tile.gather"(%t, %indices) {axis = 0} : (!rows, tensor<8xi32>) -> !some
  %tile = "tile.load"(%some, %fill, %zero, %zero) : (!some, f32, i64, i64) -> tensor<8x32xf32>
  "tile.store"(%tile, %some, %zero, %i) : (tensor<8x32xf32>, !some, i64, i64) -> ()
  return
}
