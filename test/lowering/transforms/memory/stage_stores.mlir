// DEFINE: %{stage} = tilewright-opt %s --tile-assign-layouts --tile-split-roles --tile-stage-stores
// RUN: %{stage} --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
// RUN: %{stage} --target sm_80 | FileCheck %s --check-prefix=AMPERE --implicit-check-not=tile.store_buffer
// AMPERE: "tile.store"
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!total = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">
!turned = tensor<64x64xf16, "reg[2x1@0, 2x8@1, 8x8@0] lane[4x2@0, 8x1@1] warp[4x16@1]">

// Each warp sends its 16 rows through two buffers in turn.
// CHECK-LABEL: @an_accumulator
// CHECK: %[[FIRST:.*]] = "tile.shared"() {{.*}} per_warp} : () -> memref<16x
// CHECK: %[[SECOND:.*]] = "tile.shared"() {{.*}} per_warp} : () -> memref<16x
// CHECK: %[[PART:.*]] = "tile.warp_part"(%{{.*}}) {starts = array<i64: 0, 0>}
// CHECK: "tile.store"(%[[PART]], %[[FIRST]],
// CHECK: "tile.store_buffer"(%[[FIRST]], %arg0, %{{[0-9]+}}, %{{[0-9]+}}) :
// CHECK: "tile.store_buffer"(%[[SECOND]], %arg0,
func.func @an_accumulator(%out: !out {tile.aligned}, %x: f32, %i: i64, %j: i64) {
  %total = "tile.splat"(%x) : (f32) -> !total
  "tile.store"(%total, %out, %i, %i) : (!total, !out, i64, i64) -> ()
  "tile.store"(%total, %out, %j, %j) : (!total, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @an_atomic_add_whose_old_values_are_unused
// CHECK: "tile.store_buffer"({{.*}}) {accumulate}
// CHECK-NOT: tile.atomic_add
func.func @an_atomic_add_whose_old_values_are_unused(%out: !out {tile.aligned}, %x: f32, %i: i64) {
  %total = "tile.splat"(%x) : (f32) -> !total
  %old = "tile.atomic_add"(%total, %out, %i, %i) : (!total, !out, i64, i64) -> !total
  return
}

// CHECK-LABEL: @a_transposed_accumulator
// CHECK: "tile.shared"() {inner = 0
// CHECK: %[[VIEW:.*]] = "tile.subview"(%arg0, {{.*}} {axes = array<i64: 1, 0>}
// CHECK: "tile.store_buffer"(%{{.*}}, %[[VIEW]],
func.func @a_transposed_accumulator(%out: memref<?x?xf16, strided<[?, 1]>, 1> {tile.aligned}, %x: f16, %i: i64) {
  %turned = "tile.splat"(%x) : (f16) -> !turned
  "tile.store"(%turned, %out, %i, %i) : (!turned, memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> ()
  return
}

// CHECK-LABEL: @not_to_an_unaligned_tensor
// CHECK-NOT: tile.shared
// CHECK: "tile.store"(%{{.*}}, %arg0,
func.func @not_to_an_unaligned_tensor(%out: !out, %x: f32, %i: i64) {
  %total = "tile.splat"(%x) : (f32) -> !total
  "tile.store"(%total, %out, %i, %i) : (!total, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @not_a_tile_that_is_stored_in_vectors_anyway
// CHECK-NOT: tile.shared
// CHECK: "tile.store"(%{{.*}}, %arg0,
func.func @not_a_tile_that_is_stored_in_vectors_anyway(%out: !out {tile.aligned}, %x: f32, %i: i64) {
  %tile = "tile.splat"(%x) : (f32) -> tensor<64x64xf32>
  "tile.store"(%tile, %out, %i, %i) : (tensor<64x64xf32>, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @not_when_shared_memory_is_full
// CHECK-NOT: per_warp
// CHECK: "tile.store"(%{{.*}}, %arg0,
func.func @not_when_shared_memory_is_full(%out: !out {tile.aligned}, %x: f32, %i: i64) {
  %all = "tile.shared"() : () -> memref<227x1024xi8, 3>
  "tile.clear"(%all) : (memref<227x1024xi8, 3>) -> ()
  %total = "tile.splat"(%x) : (f32) -> !total
  "tile.store"(%total, %out, %i, %i) : (!total, !out, i64, i64) -> ()
  "tile.clear"(%all) : (memref<227x1024xi8, 3>) -> ()
  return
}

// CHECK-LABEL: @in_the_place_of_a_buffer_that_is_done_with
// CHECK: "tile.store_buffer"
func.func @in_the_place_of_a_buffer_that_is_done_with(%out: !out {tile.aligned}, %x: f32, %i: i64) {
  %all = "tile.shared"() : () -> memref<227x1024xi8, 3>
  "tile.clear"(%all) : (memref<227x1024xi8, 3>) -> ()
  %total = "tile.splat"(%x) : (f32) -> !total
  "tile.store"(%total, %out, %i, %i) : (!total, !out, i64, i64) -> ()
  return
}

// REMARK: remark: applied: store staged through shared memory
// REMARK: remark: missed: store not staged through shared memory
// REMARK-NEXT: cause: only {{[0-9]+}} bytes of shared memory are free
