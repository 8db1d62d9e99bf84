// RUN: tilewright-opt %s --tile-to-synced --tile-insert-probes | FileCheck %s --implicit-check-not='"tile.probe"'
!vector = memref<?xf32, strided<[1]>, 1>
!tile = tensor<512xf32>

// The first reader of a load awaits it. A loop that only computes is part of one phase.
// CHECK-LABEL: @load_compute_store
// CHECK-SAME: %[[RECORDS:arg[0-9]+]]: memref<?xi32, strided<[1]>, 1> {{.*}}, %[[STEP:arg[0-9]+]]: i64 {tile.name = "probe step"})
// CHECK:      "tile.start_probes"(%[[RECORDS]], %[[STEP]]) {role = 0 : i64}
// CHECK:      "tile.probe"(%[[RECORDS]]) {phase = 0 : i64}
// CHECK-NEXT: %[[X:.*]] = "tile.load"
// CHECK-NEXT: "tile.probe"(%[[RECORDS]], %[[X]]) {phase = 1 : i64}
// CHECK-NEXT: scf.for
// CHECK:      "tile.probe"(%[[RECORDS]]) {phase = 2 : i64}
// CHECK-NEXT: "tile.store"
// CHECK-NEXT: "tile.end_probes"(%[[RECORDS]])
func.func @load_compute_store(%x: !vector {tile.aligned}, %y: !vector {tile.aligned}, %n: i64) {
  %zero = "tile.constant"() {value = 0 : i64} : () -> i64
  %one = "tile.constant"() {value = 1 : i64} : () -> i64
  %fill = "tile.constant"() {value = 0.0 : f32} : () -> f32
  %first = "tile.load"(%x, %fill, %zero) : (!vector, f32, i64) -> !tile
  %last = scf.for %i = %zero to %n step %one iter_args(%value = %first) -> !tile : i64 {
    %square = "tile.mul"(%value, %value) : (!tile, !tile) -> !tile
    scf.yield %square : !tile
  }
  "tile.store"(%last, %y, %zero) : (!tile, !vector, i64) -> ()
  return
}
