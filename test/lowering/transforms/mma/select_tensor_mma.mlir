// DEFINE: %{select} = tilewright-opt %s --tile-assign-layouts --tile-split-roles --tile-assign-swizzles --tile-select-tensor-mma --tile-canonicalize
// RUN: %{select} --target sm_100a | FileCheck %s
// RUN: %{select} --target sm_120a | FileCheck %s --check-prefix=WITHOUT --implicit-check-not=tile.tensor_
// WITHOUT: "tile.dot"
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!square = memref<128x128xf16, 3>
!accumulator = tensor<128x128xf32>

// The loop carries only whether a dot has been written. If it did not run, the result is the zeros it began with.
// CHECK-LABEL: @stays_across_a_loop
// CHECK:      %[[ACCUMULATOR:.*]] = "tile.tensor_buffer"() {{.*}} memref<128x128xf32, 6>
// CHECK-NOT:  tile.tmem_store
// CHECK:      %[[RAN:.*]] = "tile.compare"
// CHECK:      scf.for {{.*}} iter_args(%[[WRITTEN:.*]] = %{{.*}}) -> (i1)
// CHECK-NEXT:   "tile.tensor_mma"(%{{.*}}, %{{.*}}, %[[ACCUMULATOR]], %[[WRITTEN]],
// CHECK-NEXT:   scf.yield
// CHECK:      scf.if %[[RAN]]
// CHECK-NEXT:   "tile.tmem_load"(%[[ACCUMULATOR]])
// CHECK:      } else {
// CHECK:        "tile.splat"
func.func @stays_across_a_loop(%out: !out, %i: i64, %n: i64) {
  %s = "tile.shared"() : () -> !square
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
  %zeros = "tile.splat"(%zero) : (f32) -> !accumulator
  %accumulator = scf.for %k = %i to %n step %one iter_args(%sum = %zeros) -> !accumulator : i64 {
    %next = "tile.dot"(%s, %s, %sum) : (!square, !square, !accumulator) -> !accumulator
    scf.yield %next : !accumulator
  }
  "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @computed_on_in_the_loop
// CHECK:      scf.for {{.*}} -> (tensor<128x128xf32,
// CHECK-NEXT:   %[[NEGATED:.*]] = "tile.neg"
// CHECK-NEXT:   %[[ACCUMULATOR:.*]] = "tile.tensor_buffer"
// CHECK-NEXT:   "tile.tmem_store"(%[[NEGATED]], %[[ACCUMULATOR]])
// CHECK:        "tile.tensor_mma"
// CHECK-NEXT:   "tile.tmem_load"(%[[ACCUMULATOR]])
func.func @computed_on_in_the_loop(%out: !out, %i: i64, %n: i64, %x: f32) {
  %s = "tile.shared"() : () -> !square
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  %start = "tile.splat"(%x) : (f32) -> !accumulator
  %accumulator = scf.for %k = %i to %n step %one iter_args(%sum = %start) -> !accumulator : i64 {
    %negated = "tile.neg"(%sum) : (!accumulator) -> !accumulator
    %next = "tile.dot"(%s, %s, %negated) : (!square, !square, !accumulator) -> !accumulator
    scf.yield %next : !accumulator
  }
  "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}

// The first dot is needed after the second, so they cannot share a buffer.
// CHECK-LABEL: @both_results_are_used
// CHECK:      "tile.tensor_mma"
// CHECK-NEXT: %[[FIRST:.*]] = "tile.tmem_load"
// CHECK-NEXT: %[[SECOND:.*]] = "tile.tensor_buffer"
// CHECK-NEXT: "tile.tmem_store"(%[[FIRST]], %[[SECOND]])
func.func @both_results_are_used(%out: !out, %i: i64) {
  %s = "tile.shared"() : () -> !square
  %first = "tile.dot"(%s, %s) : (!square, !square) -> !accumulator
  %second = "tile.dot"(%s, %s, %first) : (!square, !square, !accumulator) -> !accumulator
  %sum = "tile.add"(%first, %second) : (!accumulator, !accumulator) -> !accumulator
  "tile.store"(%sum, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @too_few_rows
// CHECK-NOT: tile.tensor_
// CHECK: "tile.dot"
func.func @too_few_rows(%out: !out, %i: i64) {
  %a = "tile.shared"() : () -> memref<32x128xf16, 3>
  %b = "tile.shared"() : () -> !square
  %accumulator = "tile.dot"(%a, %b) : (memref<32x128xf16, 3>, !square) -> tensor<32x128xf32>
  "tile.store"(%accumulator, %out, %i, %i) : (tensor<32x128xf32>, !out, i64, i64) -> ()
  return
}
