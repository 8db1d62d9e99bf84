// RUN: tilewright-opt %s --tile-infer-sync --tile-verify-sync \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

// The takers fence their reads against the next load. The putter waits for nothing but a free slot.
// CHECK-LABEL: @filled_by_tma
// CHECK: "tile.init_ring"({{.*}}) {putters = 1 : i64, takers = 4 : i64}
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "block"
// CHECK: "tile.put"
// CHECK-NEXT: "tile.mbarrier_wait"
// CHECK: "tile.tma_load"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.take"
// CHECK-NEXT: "tile.mbarrier_wait"
// CHECK: "tile.load"
// CHECK-NEXT: "tile.proxy_fence"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "warp"
// CHECK-NEXT: "tile.arrive"
func.func @filled_by_tma(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.slot, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// The slot's mbarrier waits for the copies, so the putter does not. With no async proxy in sight, nobody fences.
// CHECK-LABEL: @filled_by_cp_async
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.async_copy"
// CHECK-NEXT: "tile.copy_arrive"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.load"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "warp"
// CHECK-NEXT: "tile.arrive"
func.func @filled_by_cp_async(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// Such copies land after the putter's last chance to fence, so the taker fences them.
// CHECK-LABEL: @cp_async_for_a_tma_store
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.copy_arrive"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.proxy_fence"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"() {{.*}}until = "bulk_read"}
// CHECK-NEXT: "tile.arrive"
func.func @cp_async_for_a_tma_store(%x: !tensor, %y: !tensor, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %width = "tile.constant"() {value = 64} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      %at = "tile.mul"(%i, %width) : (i64, i64) -> i64
      "tile.tma_store"(%b, %y, %at) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// The takers still learn of such copies when the roles meet afterwards.
// CHECK-LABEL: @cp_async_before_a_meeting
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.copy_arrive"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.proxy_fence"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"
// CHECK-NEXT: "tile.arrive"
func.func @cp_async_before_a_meeting(%x: !tensor, %y: !tensor, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %width = "tile.constant"() {value = 64} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      %at = "tile.mul"(%i, %width) : (i64, i64) -> i64
      "tile.tma_store"(%b, %y, %at) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @written_for_a_tma_store
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.clear"
// CHECK-NEXT: "tile.proxy_fence"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.commit"
// CHECK-NEXT: "tile.wait"
// CHECK-NEXT: "tile.arrive"
func.func @written_for_a_tma_store(%y: !tensor, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %width = "tile.constant"() {value = 64} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.clear"(%b) : (!buffer) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      %at = "tile.mul"(%i, %width) : (i64, i64) -> i64
      "tile.tma_store"(%b, %y, %at) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// Both blocks' takers free a slot, and neither block starts before the other is ready, or ends while it may be signalled.
// CHECK-LABEL: @multicast
// CHECK: "tile.init_ring"({{.*}}) {cluster_wide, putters = 1 : i64, takers = 8 : i64}
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "cluster"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.arrive"
// CHECK: "tile.barrier"() {{.*}}scope = "cluster"
// CHECK-NEXT: return
func.func @multicast(%x: !tensor, %n: i64) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>, multicast} : (!tensor, !buffer, !tile.slot, i64) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// What another role will use must be complete and fenced when the roles meet; what it will not may go on.
// CHECK-LABEL: @a_meeting
// CHECK: "tile.clear"
// CHECK-NEXT: "tile.async_copy"
// CHECK-NEXT: "tile.proxy_fence"
// CHECK-NEXT: "tile.rendezvous"
// CHECK: "tile.rendezvous"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"
func.func @a_meeting(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %common = "tile.shared"() : () -> !buffer
  scf.execute_region no_inline {
    %own = "tile.shared"() : () -> !buffer
    "tile.clear"(%common) : (!buffer) -> ()
    "tile.async_copy"(%x, %own, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.warps = 4}
  scf.execute_region no_inline {
    "tile.rendezvous"() {id = 0} : () -> ()
    "tile.tma_store"(%common, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  return
}
