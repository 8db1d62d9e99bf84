// RUN: tilewright-opt %s --tile-fuse-multiply-add --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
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

// CHECK-LABEL: @not_on_the_way_to_an_exponential
// CHECK-NOT: tile.fma
func.func @not_on_the_way_to_an_exponential(%x: f32, %s: f32, %top: f32, %out: !out, %i: i64) {
  %product = "tile.mul"(%x, %s) : (f32, f32) -> f32
  %shifted = "tile.sub"(%product, %top) : (f32, f32) -> f32
  %weight = "tile.exp"(%shifted) : (f32) -> f32
  "tile.store"(%weight, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @but_into_a_sigmoid
// CHECK: tile.fma
func.func @but_into_a_sigmoid(%x: f32, %s: f32, %bias: f32, %out: !out, %i: i64) {
  %product = "tile.mul"(%x, %s) : (f32, f32) -> f32
  %shifted = "tile.sub"(%product, %bias) : (f32, f32) -> f32
  %power = "tile.exp"(%shifted) : (f32) -> f32
  %one = "tile.constant"() {value = 1.0 : f32} : () -> f32
  %sum = "tile.add"(%one, %power) : (f32, f32) -> f32
  %gate = "tile.div"(%one, %sum) : (f32, f32) -> f32
  "tile.store"(%gate, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @and_into_a_running_total
// CHECK: tile.fma
func.func @and_into_a_running_total(%x: f32, %s: f32, %out: !out, %i: i64) {
  %total = scf.for %k = %i to %i step %i iter_args(%so_far = %x) -> f32 : i64 {
    %product = "tile.mul"(%x, %s) : (f32, f32) -> f32
    %sum = "tile.add"(%so_far, %product) : (f32, f32) -> f32
    scf.yield %sum : f32
  }
  %weight = "tile.exp"(%total) : (f32) -> f32
  "tile.store"(%weight, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @not_on_the_way_to_a_maximum
// CHECK-NOT: tile.fma
func.func @not_on_the_way_to_a_maximum(%x: f32, %s: f32, %top: f32, %out: !out, %i: i64) {
  %product = "tile.mul"(%x, %s) : (f32, f32) -> f32
  %score = "tile.add"(%product, %x) : (f32, f32) -> f32
  %larger = "tile.maximum"(%score, %top) : (f32, f32) -> f32
  "tile.store"(%larger, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @but_into_a_clamp
// CHECK: tile.fma
func.func @but_into_a_clamp(%x: f32, %s: f32, %out: !out, %i: i64) {
  %product = "tile.mul"(%x, %s) : (f32, f32) -> f32
  %score = "tile.add"(%product, %x) : (f32, f32) -> f32
  %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
  %larger = "tile.maximum"(%score, %zero) : (f32, f32) -> f32
  "tile.store"(%larger, %out, %i) : (f32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @not_a_difference_with_a_common_factor
// CHECK-NOT: tile.fma
func.func @not_a_difference_with_a_common_factor(%x: f32, %y: f32, %s: f32, %out: !out, %i: i64) {
  %left = "tile.mul"(%x, %s) : (f32, f32) -> f32
  %right = "tile.mul"(%s, %y) : (f32, f32) -> f32
  %rest = "tile.sub"(%left, %right) : (f32, f32) -> f32
  "tile.store"(%rest, %out, %i) : (f32, !out, i64) -> ()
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

// REMARK: remark: missed: multiply and add not fused
// REMARK-NEXT: cause: the result feeds an exponential
// REMARK-NEXT: remedy: write tw.fma
// REMARK: cause: the two products have a factor in common
