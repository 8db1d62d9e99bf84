// RUN: tilewright-opt %s --tile-assign-layouts --tile-subtile-dots | FileCheck %s
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!long = memref<256x64xf16, 3>
!wide = memref<64x256xf16, 3>
!lhs = memref<128x64xf16, 3>
!rhs = memref<64x128xf16, 3>

// CHECK-LABEL: @by_rows
// CHECK: %[[TOP:.*]] = "tile.dot"({{.*}}) : (memref<128x64xf16, 3>, memref<64x128xf16, 3>)
// CHECK: %[[FIRST:.*]] = "tile.fma"(%[[TOP]],
// CHECK: %[[BOTTOM:.*]] = "tile.dot"
// CHECK: %[[SECOND:.*]] = "tile.fma"(%[[BOTTOM]],
// CHECK: "tile.concat"(%[[FIRST]], %[[SECOND]]) {axis = 0
func.func @by_rows(%out: !out, %i: i64, %x: f32) {
  %a = "tile.shared"() : () -> !long
  %b = "tile.shared"() : () -> !rhs
  %other = "tile.splat"(%x) : (f32) -> tensor<256x128xf32>
  %product = "tile.dot"(%a, %b) : (!long, !rhs) -> tensor<256x128xf32>
  %sum = "tile.fma"(%product, %other, %other) : (tensor<256x128xf32>, tensor<256x128xf32>, tensor<256x128xf32>) -> tensor<256x128xf32>
  "tile.store"(%sum, %out, %i, %i) : (tensor<256x128xf32>, !out, i64, i64) -> ()
  return
}

// Each warp has only one subtile of rows here.
// CHECK-LABEL: @by_columns
// CHECK-COUNT-2: "tile.dot"({{.*}}) : (memref<128x64xf16, 3>, memref<64x128xf16, 3>)
// CHECK: "tile.concat"({{.*}}) {axis = 1
func.func @by_columns(%out: !out, %i: i64, %x: f32) {
  %a = "tile.shared"() : () -> !lhs
  %b = "tile.shared"() : () -> !wide
  %other = "tile.splat"(%x) : (f32) -> tensor<128x256xf32>
  %product = "tile.dot"(%a, %b) : (!lhs, !wide) -> tensor<128x256xf32>
  %sum = "tile.add"(%other, %product) : (tensor<128x256xf32>, tensor<128x256xf32>) -> tensor<128x256xf32>
  "tile.store"(%sum, %out, %i, %i) : (tensor<128x256xf32>, !out, i64, i64) -> ()
  return
}

// The parts would be made after the operand has gone.
// CHECK-LABEL: @an_operand_changes_before_the_sum
// CHECK-NOT: tile.concat
func.func @an_operand_changes_before_the_sum(%out: !out, %i: i64, %x: f32) {
  %a = "tile.shared"() : () -> !lhs
  %b = "tile.shared"() : () -> !wide
  %other = "tile.splat"(%x) : (f32) -> tensor<128x256xf32>
  %product = "tile.dot"(%a, %b) : (!lhs, !wide) -> tensor<128x256xf32>
  "tile.clear"(%a) : (!lhs) -> ()
  %sum = "tile.add"(%other, %product) : (tensor<128x256xf32>, tensor<128x256xf32>) -> tensor<128x256xf32>
  "tile.store"(%sum, %out, %i, %i) : (tensor<128x256xf32>, !out, i64, i64) -> ()
  return
}
