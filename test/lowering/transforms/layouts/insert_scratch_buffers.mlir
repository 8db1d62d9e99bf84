// RUN: tilewright-opt %s --tile-insert-scratch-buffers --split-input-file --verify-diagnostics --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
!out = memref<?xi32, strided<[1]>, 1>
!strided = tensor<128xi32, "reg[4x32@0] lane[32x1@0] warp[]">
!reordered = tensor<128xi32, "reg[2x64@0, 2x32@0] lane[32x1@0] warp[]">
!blocked = tensor<128xi32, "reg[4x1@0] lane[32x4@0] warp[4]">
!over_warps = tensor<128xi32, "reg[] lane[32x1@0] warp[4x32@0]">

// CHECK-LABEL: @a_conversion_between_threads
// CHECK: %[[TILE:.*]] = "tile.arange"
// CHECK: %[[SCRATCH:.*]] = "tile.shared"{{.*}} memref<128xi32, 3>
// CHECK: "tile.store"(%[[TILE]], %[[SCRATCH]],
// CHECK: %[[MOVED:.*]] = "tile.load"(%[[SCRATCH]], {{.*}} "reg[4x1@0] lane[32x4@0] warp[4]">
// CHECK-NEXT: "tile.store"(%[[MOVED]], %arg0,
func.func @a_conversion_between_threads(%out: !out, %i: i64) attributes {tile.warps = 4} {
  %tile = "tile.arange"() : () -> !over_warps
  %moved = "tile.convert_layout"(%tile) : (!over_warps) -> !blocked
  "tile.store"(%moved, %out, %i) : (!blocked, !out, i64) -> ()
  return
}

// CHECK-LABEL: @not_within_threads_or_a_warp
// CHECK-NOT: tile.shared
// CHECK: "tile.convert_layout"
// CHECK-NEXT: "tile.cumsum"(%{{[0-9]+}})
// CHECK-NEXT: "tile.reduce"
func.func @not_within_threads_or_a_warp(%out: !out, %i: i64) attributes {tile.warps = 1} {
  %tile = "tile.arange"() : () -> !strided
  %renamed = "tile.convert_layout"(%tile) : (!strided) -> !reordered
  %running = "tile.cumsum"(%renamed) {axis = 0} : (!reordered) -> !reordered
  %total = "tile.reduce"(%running) {axis = 0, kind = "sum"} : (!reordered) -> i32
  "tile.store"(%total, %out, %i) : (i32, !out, i64) -> ()
  return
}

// Only one element of each warp makes the trip.
// CHECK-LABEL: @a_reduction_over_warps
// CHECK: %[[OWN:.*]] = "tile.warp_reduce"({{.*}} kind = "max"}
// CHECK: %[[SCRATCH:.*]] = "tile.shared"{{.*}} memref<4xi32, 3>
// CHECK: "tile.store"(%[[OWN]], %[[SCRATCH]],
// CHECK: %[[ALL:.*]] = "tile.load"(%[[SCRATCH]],
// CHECK-NEXT: "tile.reduce"(%[[ALL]]) {{.*}} kind = "max"}
func.func @a_reduction_over_warps(%out: !out, %i: i64) attributes {tile.warps = 4} {
  %tile = "tile.arange"() : () -> !over_warps
  %most = "tile.reduce"(%tile) {axis = 0, kind = "max"} : (!over_warps) -> i32
  "tile.store"(%most, %out, %i) : (i32, !out, i64) -> ()
  return
}

// CHECK-LABEL: @a_scan_over_warps
// CHECK: "tile.warp_reduce"(%[[TILE:[0-9]+]]) {{.*}} kind = "sum"}
// CHECK: %[[TOTALS:.*]] = "tile.load"
// CHECK-NEXT: "tile.cumsum"(%[[TILE]], %[[TOTALS]])
func.func @a_scan_over_warps(%out: !out, %i: i64) attributes {tile.warps = 4} {
  %tile = "tile.arange"() : () -> !over_warps
  %running = "tile.cumsum"(%tile) {axis = 0} : (!over_warps) -> !over_warps
  "tile.store"(%running, %out, %i) : (!over_warps, !out, i64) -> ()
  return
}

// One thread adds a scalar, and every thread needs the old value.
// CHECK-LABEL: @the_old_value_of_an_atomic
// CHECK: %[[OLD:.*]] = "tile.atomic_add"
// CHECK: "tile.store"(%[[OLD]], %[[SCRATCH:[0-9]+]],
// CHECK: %[[SHARED:.*]] = "tile.load"(%[[SCRATCH]],
// CHECK-NEXT: "tile.atomic_add"(%[[SHARED]],
// CHECK-NEXT: return
func.func @the_old_value_of_an_atomic(%out: !out, %x: i32, %i: i64) attributes {tile.warps = 4} {
  %old = "tile.atomic_add"(%x, %out, %i) : (i32, !out, i64) -> i32
  %unused = "tile.atomic_add"(%old, %out, %i) : (i32, !out, i64) -> i32
  return
}

// -----

func.func @no_layout() {
  // expected-error @below {{this tile has no layout}}
  %tile = "tile.arange"() : () -> tensor<32xi32>
  %total = "tile.reduce"(%tile) {axis = 0, kind = "sum"} : (tensor<32xi32>) -> i32
  return
}

// -----

!tile = tensor<8x8xf32, "reg[] lane[8x1@1, 4x1@0] warp[2x4@0]">

func.func @a_transpose_with_the_wrong_layout(%x: f32) attributes {tile.warps = 2} {
  %tile = "tile.splat"(%x) : (f32) -> !tile
  // expected-error @below {{the layouts of tile.transpose do not match}}
  %turned = "tile.transpose"(%tile) {order = array<i64: 1, 0>} : (!tile) -> !tile
  return
}

// REMARK: remark: missed: layout conversion through shared memory
// REMARK-NEXT: cause: a {{.*}} tile is made in one layout and used in another
// REMARK-NOT: remark
