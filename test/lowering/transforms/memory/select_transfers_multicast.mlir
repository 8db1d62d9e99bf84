// RUN: tilewright-opt %s --tile-assign-swizzles --tile-select-transfers --split-input-file --verify-diagnostics | FileCheck %s
!tensor = memref<?x?xf16, strided<[?, 1]>, 1>
!buffer = memref<32x64xf16, 3>

// Each of the two blocks fetches half of the rows. Both loads complete on the slot's own mbarrier.
// CHECK-LABEL: @shared_among_a_cluster
// CHECK: %[[SLOT:.*]] = "tile.put"
// CHECK: "tile.tma_load"(%arg0, %{{.*}}, %[[SLOT]], {{.*}} {box = array<i64: 16, 64>, multicast}
// CHECK: "tile.tma_load"(%arg0, %{{.*}}, %[[SLOT]], {{.*}} {box = array<i64: 32, 64>}
func.func @shared_among_a_cluster(%t: !tensor {tile.aligned}) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %common = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  %own = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    %zero = "tile.constant"() {value = 0} : () -> i64
    %rank = "tile.cluster_rank"() : () -> i64
    %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    %first = "tile.slot_buffer"(%slot, %common) : (!tile.slot, !buffer) -> !buffer
    %second = "tile.slot_buffer"(%slot, %own) : (!tile.slot, !buffer) -> !buffer
    "tile.copy"(%t, %first, %zero, %zero) {multicast} : (!tensor, !buffer, i64, i64) -> ()
    "tile.copy"(%t, %second, %rank, %zero) : (!tensor, !buffer, i64, i64) -> ()
    "tile.release"(%slot) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %slot = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.release"(%slot) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?x?xf16, strided<[?, 1]>, 1>

func.func @blocks_that_disagree(%t: !tensor {tile.aligned}) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  scf.execute_region no_inline {
    %rank = "tile.cluster_rank"() : () -> i64
    %buffer = "tile.shared"() : () -> memref<32x64xf16, 3>
    // expected-error @below {{the blocks of a cluster may not all make this same copy}}
    // expected-error @below {{depend on tile.cluster_rank at}}
    "tile.copy"(%t, %buffer, %rank, %rank) {multicast} : (!tensor, memref<32x64xf16, 3>, i64, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  return
}
