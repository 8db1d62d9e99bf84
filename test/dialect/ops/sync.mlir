// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @groups_and_fences(
func.func @groups_and_fences() {
  // CHECK: "tile.commit"() {queue = "bulk"} : () -> ()
  "tile.commit"() {queue = "bulk"} : () -> ()
  // CHECK: "tile.wait"() {pending = 1 : i64, until = "bulk_read"} : () -> ()
  "tile.wait"() {pending = 1 : i64, until = "bulk_read"} : () -> ()
  // CHECK: "tile.proxy_fence"() {space = "shared"} : () -> ()
  "tile.proxy_fence"() {space = "shared"} : () -> ()
  // CHECK: "tile.barrier"() {reason = "the buffer is reused", scope = "block"} : () -> ()
  "tile.barrier"() {reason = "the buffer is reused", scope = "block"} : () -> ()
  return
}

// CHECK-LABEL: func.func @mbarriers(
func.func @mbarriers() {
  // CHECK: "tile.ring"() {stages = 2 : i64} : () -> !tile.ring
  %ring = "tile.ring"() {stages = 2 : i64} : () -> !tile.ring
  // CHECK: "tile.mbarrier"() {offset = 32 : i64} : () -> !tile.mbarrier
  %landed = "tile.mbarrier"() {offset = 32 : i64} : () -> !tile.mbarrier
  // CHECK: "tile.init_ring"({{.*}}) {putters = 1 : i64, takers = 4 : i64} : (!tile.ring) -> ()
  "tile.init_ring"(%ring) {putters = 1 : i64, takers = 4 : i64} : (!tile.ring) -> ()
  // CHECK: "tile.init_mbarrier"({{.*}}) : (!tile.mbarrier) -> ()
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  scf.execute_region no_inline {
    // CHECK: "tile.put"({{.*}}) : (!tile.ring) -> !tile.slot
    %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    // CHECK: "tile.mbarrier_wait"({{.*}}) : (!tile.slot) -> ()
    "tile.mbarrier_wait"(%empty) : (!tile.slot) -> ()
    // CHECK: "tile.copy_arrive"({{.*}}) : (!tile.slot) -> ()
    "tile.copy_arrive"(%empty) : (!tile.slot) -> ()
    // CHECK: "tile.arrive"({{.*}}) : (!tile.slot) -> ()
    "tile.arrive"(%empty) : (!tile.slot) -> ()
    // CHECK: "tile.release"({{.*}}) : (!tile.slot) -> ()
    "tile.release"(%empty) : (!tile.slot) -> ()
    // CHECK: "tile.rendezvous"() {id = 0 : i64} : () -> ()
    "tile.rendezvous"() {id = 0 : i64} : () -> ()
    scf.yield
  } {tile.warps = 1 : i64}
  scf.execute_region no_inline {
    // CHECK: "tile.take"({{.*}}) : (!tile.ring) -> !tile.slot
    %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    // CHECK: "tile.release"({{.*}}) : (!tile.slot) -> ()
    "tile.release"(%full) : (!tile.slot) -> ()
    // CHECK: "tile.rendezvous"() {id = 0 : i64} : () -> ()
    "tile.rendezvous"() {id = 0 : i64} : () -> ()
    scf.yield
  } {tile.warps = 4 : i64}
  return
}
