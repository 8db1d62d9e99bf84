// RUN: tilewright-opt %s --tile-assign-layouts --tile-split-roles --tile-assign-layouts | FileCheck %s
!halves = memref<?xf16, strided<[1]>, 1>
!floats = memref<?xf32, strided<[1]>, 1>
!rows = memref<?x?xf16, strided<[?, 1]>, 1>
!columns = memref<?x?xf16, strided<[1, ?]>, 1>
!square = tensor<64x64xf16>

// CHECK-LABEL: @an_unaligned_tensor_gives_each_lane_one_element
// CHECK: "tile.load"{{.*}} lane[32x1@0]
// CHECK-NOT: tile.convert_layout
func.func @an_unaligned_tensor_gives_each_lane_one_element(%x: !halves {tile.aligned}, %y: !halves, %fill: f16, %i: i64) {
  %tile = "tile.load"(%x, %fill, %i) : (!halves, f16, i64) -> tensor<1024xf16>
  "tile.store"(%tile, %y, %i) : (tensor<1024xf16>, !halves, i64) -> ()
  return
}

// CHECK-LABEL: @the_wider_type_sets_the_vector
// CHECK: "tile.load"{{.*}} lane[32x4@0]
func.func @the_wider_type_sets_the_vector(%x: !halves {tile.aligned}, %y: !floats {tile.aligned}, %fill: f16, %i: i64) {
  %tile = "tile.load"(%x, %fill, %i) : (!halves, f16, i64) -> tensor<1024xf16>
  %wide = "tile.cast"(%tile) : (tensor<1024xf16>) -> tensor<1024xf32>
  "tile.store"(%wide, %y, %i) : (tensor<1024xf32>, !floats, i64) -> ()
  return
}

// It is the odd one out, although it comes first.
// CHECK-LABEL: @a_scattered_load_is_converted
// CHECK: %[[LOADED:.*]] = "tile.load"(%arg1, {{.*}} "reg[8x1@0,
// CHECK-NEXT: "tile.convert_layout"(%[[LOADED]]) {{.*}} -> {{.*}} "reg[8x1@1,
// CHECK-NOT: tile.convert_layout
func.func @a_scattered_load_is_converted(%x: !rows {tile.aligned}, %y: !columns {tile.aligned}, %fill: f16, %i: i64) {
  %b = "tile.load"(%y, %fill, %i, %i) : (!columns, f16, i64, i64) -> !square
  %a = "tile.load"(%x, %fill, %i, %i) : (!rows, f16, i64, i64) -> !square
  %sum = "tile.add"(%a, %b) : (!square, !square) -> !square
  "tile.store"(%sum, %x, %i, %i) : (!square, !rows, i64, i64) -> ()
  return
}
