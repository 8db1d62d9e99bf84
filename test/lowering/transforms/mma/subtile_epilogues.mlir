// RUN: tilewright-opt %s --tile-assign-layouts --tile-subtile-epilogues | FileCheck %s
!matrix = memref<?x?xf32, strided<[?, 1]>, 1>
!lhs = memref<64x64xf16, 3>
!rhs = memref<64x192xf16, 3>
!acc = tensor<64x192xf32>

// Each load starts a subtile early.
// CHECK-LABEL: @with_a_residual
// CHECK-COUNT-2: "tile.load"{{.*}} -> tensor<64x64xf32,
// CHECK: "tile.store"
// CHECK: "tile.load"{{.*}} -> tensor<64x64xf32,
// CHECK-COUNT-2: "tile.store"
func.func @with_a_residual(%residual: !matrix, %out: !matrix, %i: i64, %fill: f32) attributes {tile.warps = 4} {
  %a = "tile.shared"() : () -> !lhs
  %b = "tile.shared"() : () -> !rhs
  %product = "tile.dot"(%a, %b) : (!lhs, !rhs) -> !acc
  %other = "tile.load"(%residual, %fill, %i, %i) : (!matrix, f32, i64, i64) -> !acc
  %sum = "tile.add"(%product, %other) : (!acc, !acc) -> !acc
  "tile.store"(%sum, %out, %i, %i) : (!acc, !matrix, i64, i64) -> ()
  return
}

// An earlier subtile's store could overwrite what a later one loads.
// CHECK-LABEL: @from_elsewhere_in_the_result
// CHECK: "tile.load"{{.*}} -> tensor<64x192xf32,
// CHECK-NOT: "tile.load"
func.func @from_elsewhere_in_the_result(%out: !matrix, %i: i64, %j: i64, %fill: f32) attributes {tile.warps = 4} {
  %a = "tile.shared"() : () -> !lhs
  %b = "tile.shared"() : () -> !rhs
  %product = "tile.dot"(%a, %b) : (!lhs, !rhs) -> !acc
  %other = "tile.load"(%out, %fill, %i, %j) : (!matrix, f32, i64, i64) -> !acc
  %sum = "tile.add"(%product, %other) : (!acc, !acc) -> !acc
  "tile.store"(%sum, %out, %i, %i) : (!acc, !matrix, i64, i64) -> ()
  return
}
