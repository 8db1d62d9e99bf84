// RUN: tilewright-opt %s --tile-fuse-multiply-add | FileCheck %s
!out = memref<?xf32, strided<[1]>, 1>

// CHECK-LABEL: @the_left_of_two_products
// CHECK-NEXT: %[[RIGHT:.*]] = "tile.mul"(%arg2, %arg2)
// CHECK-NEXT: %[[SUM:.*]] = "tile.fma"(%arg0, %arg1, %[[RIGHT]])
// CHECK-NEXT: "tile.store"(%[[SUM]],
func.func @the_left_of_two_products(%a: f32, %b: f32, %c: f32, %out: !out, %i: i64) {
  %left = "tile.mul"(%a, %b) : (f32, f32) -> f32
  %right = "tile.mul"(%c, %c) : (f32, f32) -> f32
  %sum = "tile.add"(%left, %right) : (f32, f32) -> f32
  "tile.store"(%sum, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @a_product_that_is_subtracted
// CHECK-NEXT: %[[NEGATED:.*]] = "tile.neg"(%arg0)
// CHECK-NEXT: "tile.fma"(%[[NEGATED]], %arg1, %arg2)
func.func @a_product_that_is_subtracted(%a: f32, %b: f32, %c: f32, %out: !out, %i: i64) {
  %product = "tile.mul"(%a, %b) : (f32, f32) -> f32
  %rest = "tile.sub"(%c, %product) : (f32, f32) -> f32
  "tile.store"(%rest, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @not_a_product_with_another_use
// CHECK-NOT: tile.fma
func.func @not_a_product_with_another_use(%a: f32, %b: f32, %out: !out, %i: i64) {
  %product = "tile.mul"(%a, %b) : (f32, f32) -> f32
  %sum = "tile.add"(%product, %b) : (f32, f32) -> f32
  "tile.store"(%sum, %out, %i) : (f32, !out, i64) -> ()
  "tile.store"(%product, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @not_in_float16
// CHECK-NOT: tile.fma
func.func @not_in_float16(%a: f16, %out: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %product = "tile.mul"(%a, %a) : (f16, f16) -> f16
  %sum = "tile.add"(%product, %a) : (f16, f16) -> f16
  "tile.store"(%sum, %out, %i) : (f16, memref<?xf16, strided<[1]>, 1>, i64) -> ()
  return
}
