// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!tensor = memref<?x?xf16, strided<[?, 1]>, 1>
!buffer = memref<32x128xf16, 3>

// The map goes by value, first. One thread announces all the bytes, and loads a box for each panel.
// CHECK-LABEL: llvm.func @a_load
// CHECK-SAME: (%[[MAP:arg0]]: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}, %arg1: !llvm.ptr<1>,
// CHECK-SAME: %[[USABLE:arg7]]: i64)
// CHECK: %[[BYTES:.*]] = llvm.mlir.constant(8192 : i32)
// CHECK: llvm.and %[[USABLE]],
// CHECK: nvgpu.mbarrier.init
// CHECK: nvvm.elect.sync
// CHECK: nvvm.mbarrier.expect_tx %{{.*}}, %[[BYTES]]
// CHECK-COUNT-2: nvgpu.tma.async.load {{.*}} to %{{[0-9]+}} : <tensor = memref<32x64xi16, 3>, swizzle = swizzle_128b,
// CHECK-NEXT: nvgpu.mbarrier.arrive
// CHECK: nvgpu.mbarrier.try_wait.parity
func.func @a_load(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %usable = "tile.tma_usable"(%t) : (!tensor) -> i1
  %buffer = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> !buffer
  %landed = "tile.mbarrier"() {offset = 8192} : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  "tile.tma_load"(%t, %buffer, %landed, %i, %i) {box = array<i64: 32, 64>} : (!tensor, !buffer, !tile.mbarrier, i64, i64) -> ()
  "tile.mbarrier_wait"(%landed) : (!tile.mbarrier) -> ()
  return
}

// Each block fetches half of the rows for both, and expects them all. A taker frees the slot in both blocks.
// CHECK-LABEL: llvm.func @a_multicast
// CHECK-DAG: %[[BYTES:.*]] = llvm.mlir.constant(8192 : i32)
// CHECK-DAG: %[[BOTH:.*]] = llvm.mlir.constant(3 : i16)
// CHECK: nvvm.mbarrier.expect_tx %{{.*}}, %[[BYTES]]
// CHECK: nvvm.read.ptx.sreg.cluster.ctarank
// CHECK-COUNT-2: nvgpu.tma.async.load {{.*}} multicast_mask = %[[BOTH]] : <tensor = memref<16x64xi16, 3>,
// CHECK-NOT: nvgpu.tma.async.load
// CHECK: %[[FIRST:.*]] = nvvm.mapa
// CHECK-NEXT: nvvm.mbarrier.arrive %[[FIRST]]
// CHECK: %[[SECOND:.*]] = nvvm.mapa
// CHECK-NEXT: nvvm.mbarrier.arrive %[[SECOND]]
func.func @a_multicast(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.cluster = array<i64: 2, 1, 1>, tile.warps = 1} {
  %ring = "tile.ring"() {offset = 16384, stages = 2} : () -> !tile.ring
  %buffer = "tile.ring_buffer"(%ring) {inner = 1, offset = 0, panel = 128} : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {cluster_wide, putters = 1, takers = 2} : (!tile.ring) -> ()
  %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  %stage = "tile.slot_buffer"(%empty, %buffer) : (!tile.slot, !buffer) -> !buffer
  "tile.tma_load"(%t, %stage, %empty, %i, %i) {box = array<i64: 16, 64>, multicast} : (!tensor, !buffer, !tile.slot, i64, i64) -> ()
  "tile.arrive"(%empty) : (!tile.slot) -> ()
  "tile.release"(%empty) : (!tile.slot) -> ()
  %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
  "tile.arrive"(%full) : (!tile.slot) -> ()
  "tile.release"(%full) : (!tile.slot) -> ()
  return
}

// CHECK-LABEL: llvm.func @stores
// CHECK: nvvm.elect.sync
// CHECK-COUNT-2: nvgpu.tma.async.store {{.*}} -> <tensor = memref<32x64xi16, 3>, swizzle = swizzle_128b,
// CHECK-COUNT-2: nvvm.cp.async.bulk.tensor.reduce {{.*}}redKind = #nvvm.tma_redux_kind<add>
func.func @stores(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> !buffer
  "tile.tma_store"(%buffer, %t, %i, %i) {box = array<i64: 32, 64>} : (!buffer, !tensor, i64, i64) -> ()
  "tile.tma_store"(%buffer, %t, %i, %i) {accumulate, box = array<i64: 32, 64>} : (!buffer, !tensor, i64, i64) -> ()
  return
}

// CHECK-LABEL: llvm.func @rows_need_no_map_kernel(%arg0: !llvm.ptr<1>,
// CHECK: %[[BYTES:.*]] = llvm.mlir.constant(4096 : i32)
// CHECK: nvvm.cp.async.bulk.shared.cluster.global %{{.*}}, %[[BYTES]]
// CHECK: nvvm.cp.async.bulk.global.shared.cta %{{.*}}, %[[BYTES]]
func.func @rows_need_no_map(%t: memref<?xf32, strided<[1]>, 1> {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %row = "tile.shared"() {inner = 0, offset = 0} : () -> memref<1024xf32, 3>
  %landed = "tile.mbarrier"() {offset = 4096} : () -> !tile.mbarrier
  "tile.bulk_load"(%t, %row, %landed, %i) : (memref<?xf32, strided<[1]>, 1>, memref<1024xf32, 3>, !tile.mbarrier, i64) -> ()
  "tile.bulk_store"(%row, %t, %i) : (memref<1024xf32, 3>, memref<?xf32, strided<[1]>, 1>, i64) -> ()
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>

func.func @an_unaligned_tensor(%t: !tensor, %i: i64) attributes {tile.warps = 1} {
  %row = "tile.shared"() {inner = 0, offset = 0} : () -> memref<64xf32, 3>
  // expected-error @below {{no tensor map can describe this view}}
  "tile.tma_store"(%row, %t, %i) {box = array<i64: 64>} : (memref<64xf32, 3>, !tensor, i64) -> ()
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>

func.func @a_row_that_adds(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %row = "tile.shared"() {inner = 0, offset = 0} : () -> memref<64xf32, 3>
  // expected-error @below {{this is no plain bulk store}}
  "tile.bulk_store"(%row, %t, %i) {accumulate} : (memref<64xf32, 3>, !tensor, i64) -> ()
  return
}

// -----

!rows = memref<?x?xf16, strided<[?, 1]>, 1>
!view = memref<?x?xf16, strided<[?, ?]>, 1>

func.func @a_reshaped_view_outside_a_ring(%t: !rows {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %tile = "tile.shared"() {inner = 1, offset = 0} : () -> memref<8x8xf16, 3>
  %landed = "tile.mbarrier"() {offset = 128} : () -> !tile.mbarrier
  scf.execute_region no_inline {
    %view = "tile.regroup"(%t, %i, %i) : (!rows, i64, i64) -> !view
    // expected-error @below {{only a load into a slot can make its own map}}
    "tile.tma_load"(%view, %tile, %landed, %i, %i) {box = array<i64: 8, 8>} : (!view, memref<8x8xf16, 3>, !tile.mbarrier, i64, i64) -> ()
    scf.yield
  } {tile.first_warp = 0, tile.warps = 1}
  return
}
