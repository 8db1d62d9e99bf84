// RUN: tilewright-opt %s --tile-infer-sync --tile-verify-sync --target sm_80 \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!buffer = memref<64xf32, 3>

// Every lane arrives for itself, so none waits for its warp first.
// CHECK: "tile.barrier"() {{.*}}scope = "block"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.clear"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.arrive"
func.func @every_lane_arrives(%n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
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
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}
