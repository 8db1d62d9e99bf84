// RUN: tilewright-opt %s --target sm_100a | tilewright-opt --target sm_100a | FileCheck %s

// CHECK-LABEL: func.func @groups_and_fences(
func.func @groups_and_fences() {
  // CHECK: "tile.commit"() {queue = "bulk"} : () -> ()
  "tile.commit"() {queue = "bulk"} : () -> ()
  // CHECK: "tile.wait"() {pending = 1 : i64, until = "bulk_read"} : () -> ()
  "tile.wait"() {pending = 1 : i64, until = "bulk_read"} : () -> ()
  // CHECK: "tile.pause"() : () -> ()
  "tile.pause"() : () -> ()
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
    %kept = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    // CHECK: "tile.keep"({{.*}}) : (!tile.slot) -> ()
    "tile.keep"(%kept) : (!tile.slot) -> ()
    "tile.release"(%kept) : (!tile.slot) -> ()
    // CHECK: "tile.arrive_kept"({{.*}}) : (!tile.ring) -> ()
    "tile.arrive_kept"(%ring) : (!tile.ring) -> ()
    // CHECK: "tile.rendezvous"() {id = 0 : i64} : () -> ()
    "tile.rendezvous"() {id = 0 : i64} : () -> ()
    scf.yield
  } {tile.warps = 4 : i64}
  return
}

// CHECK-LABEL: func.func @tensor_memory(
func.func @tensor_memory() attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %pool = "tile.tensor_pool"() {columns = 32, pair} : () -> !tile.tensor_pool
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  // CHECK: "tile.init_ring"({{.*}}) {pair = "takes", putters = 1 : i64, takers = 1 : i64}
  "tile.init_ring"(%ring) {pair = "takes", putters = 1, takers = 1} : (!tile.ring) -> ()
  // CHECK: "tile.init_tensor_pool"({{.*}}) : (!tile.tensor_pool) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  // CHECK: "tile.barrier"() {scope = "cluster", tensor}
  "tile.barrier"() {scope = "cluster", tensor} : () -> ()
  scf.execute_region no_inline {
    %slot = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    // CHECK: "tile.relay"({{.*}}) : (!tile.slot) -> ()
    "tile.relay"(%slot) : (!tile.slot) -> ()
    // CHECK: "tile.arrive"({{.*}}) {by_commit}
    "tile.arrive"(%slot) {by_commit} : (!tile.slot) -> ()
    "tile.release"(%slot) : (!tile.slot) -> ()
    // CHECK: "tile.wait"({{.*}}) {pending = 0 : i64, until = "tensor_mma"} : (!tile.mbarrier) -> ()
    "tile.wait"(%done) {pending = 0, until = "tensor_mma"} : (!tile.mbarrier) -> ()
    scf.yield
  } {tile.warps = 1}
  // CHECK: "tile.free_tensor_pool"({{.*}}) : (!tile.tensor_pool) -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}
