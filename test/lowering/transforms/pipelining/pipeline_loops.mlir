// RUN: tilewright-opt %s --tile-assign-layouts --tile-pipeline-loops --remarks 2>%t | FileCheck %s --check-prefixes=CHECK,RING
// RUN: FileCheck %s --check-prefix=REMARK < %t
// RUN: tilewright-opt %s --tile-assign-layouts --tile-pipeline-loops --target sm_80 | FileCheck %s --check-prefixes=CHECK,AHEAD
!tensor = memref<?x?xf32, strided<[?, 1]>, 1>
!tile = tensor<32x32xf32>

// CHECK-LABEL: @staged
// With TMA, a role of one warp fills a ring.
// RING: %[[RING:.*]] = "tile.ring"() {{.*}}stages = 3
// RING: scf.execute_region
// RING: scf.for
// RING-NEXT: %[[EMPTY:.*]] = "tile.put"(%[[RING]])
// RING: "tile.copy"(%arg0,
// RING-NEXT: "tile.release"(%[[EMPTY]])
// RING: } {tile.warps = 1 : i64}
// RING: scf.for
// RING-NEXT: %[[FULL:.*]] = "tile.take"(%[[RING]])
// RING-NEXT: %[[STAGE:.*]] = "tile.slot_buffer"(%[[FULL]],
// RING: %[[TILE:.*]] = "tile.load"(%[[STAGE]],
// RING: "tile.store"(%[[TILE]], %arg1,
// RING: } {tile.warps = 4 : i64}
// Without it, two copies start before the loop, and each iteration starts another.
// AHEAD: "tile.shared"() {{.*}} memref<3x32x32xf32, 3>
// AHEAD-COUNT-2: "tile.copy"(%arg0,
// AHEAD-NOT: tile.copy
// AHEAD: scf.for
// AHEAD: scf.if
// AHEAD: "tile.copy"(%arg0,
// AHEAD: %[[TILE:.*]] = "tile.load"({{.*}} : (memref<32x32xf32, 3>,
// AHEAD: "tile.store"(%[[TILE]], %arg1,
func.func @staged(%x: !tensor {tile.aligned}, %out: !tensor, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %step = "tile.constant"() {value = 32} : () -> i64
  %fill = "tile.constant"() {value = 0.0 : f32} : () -> f32
  scf.for %k = %zero to %n step %step : i64 {
    %tile = "tile.load"(%x, %fill, %zero, %k) : (!tensor, f32, i64, i64) -> !tile
    "tile.store"(%tile, %out, %zero, %k) : (!tile, !tensor, i64, i64) -> ()
  } {tile.stages = 3}
  return
}

// CHECK-LABEL: @never_above_a_store_to_the_same_tensor
// CHECK-NOT: tile.copy
// CHECK: "tile.load"(%arg0,
func.func @never_above_a_store_to_the_same_tensor(%x: !tensor {tile.aligned}, %i: i64, %n: i64) {
  %step = "tile.constant"() {value = 32} : () -> i64
  %fill = "tile.constant"() {value = 0.0 : f32} : () -> f32
  scf.for %k = %i to %n step %step : i64 {
    %tile = "tile.load"(%x, %fill, %i, %k) : (!tensor, f32, i64, i64) -> !tile
    "tile.store"(%tile, %x, %k, %i) : (!tile, !tensor, i64, i64) -> ()
  } {tile.stages = 3}
  return
}

// A copy fills with zeros, so any other fill is put in afterwards.
// CHECK-LABEL: @another_fill
// CHECK: "tile.copy"(%arg0,
// CHECK: "tile.select"
func.func @another_fill(%x: !tensor {tile.aligned}, %out: !tensor, %i: i64, %n: i64) {
  %step = "tile.constant"() {value = 32} : () -> i64
  %fill = "tile.constant"() {value = 1.0 : f32} : () -> f32
  scf.for %k = %i to %n step %step : i64 {
    %tile = "tile.load"(%x, %fill, %i, %k) : (!tensor, f32, i64, i64) -> !tile
    "tile.store"(%tile, %out, %i, %k) : (!tile, !tensor, i64, i64) -> ()
  } {tile.stages = 3}
  return
}

// REMARK: remark: applied: loads of '{{.*}}' pipelined over 3 stages, by a producer warp
// REMARK: remark: missed: load of '{{.*}}' not prefetched
// REMARK-NEXT: cause: '{{.*}}' may be written in the meantime
