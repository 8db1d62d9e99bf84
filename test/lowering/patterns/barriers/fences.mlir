// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s

// A role's barrier is its own, and counts only its threads.
// CHECK-LABEL: llvm.func @scopes
// CHECK-DAG: %[[THREADS:.*]] = llvm.mlir.constant(128 : i32)
// CHECK-DAG: %[[EVERYONE:.*]] = llvm.mlir.constant(160 : i32)
// CHECK: nvvm.barrier0
// CHECK-NEXT: nvvm.cluster.arrive
// CHECK-NEXT: nvvm.cluster.wait
// CHECK: nvvm.bar.warp.sync
// CHECK-NEXT: nvvm.barrier id = %{{.*}} number_of_threads = %[[THREADS]]
// CHECK-NEXT: "llvm.nvvm.barrier.cta.sync.count"(%[[MEETING:.*]], %[[EVERYONE]])
// CHECK: } else {
// CHECK-NEXT: nvvm.bar.warp.sync
// CHECK-NEXT: "llvm.nvvm.barrier.cta.sync.count"(%[[MEETING]], %[[EVERYONE]])
func.func @scopes() attributes {tile.cluster = array<i64: 2, 1, 1>, tile.warps = 5} {
  "tile.barrier"() {scope = "block"} : () -> ()
  "tile.barrier"() {scope = "cluster"} : () -> ()
  scf.execute_region no_inline {
    "tile.barrier"() {scope = "warp"} : () -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.first_warp = 0, tile.warps = 4}
  scf.execute_region no_inline {
    "tile.barrier"() {scope = "role"} : () -> ()
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.first_warp = 4, tile.warps = 1}
  return
}

// CHECK-LABEL: llvm.func @fences
// CHECK: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
// CHECK-NEXT: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.global>}
func.func @fences() attributes {tile.warps = 1} {
  "tile.proxy_fence"() {space = "shared"} : () -> ()
  "tile.proxy_fence"() {space = "global"} : () -> ()
  return
}

// CHECK-LABEL: llvm.func @queues
// CHECK: nvgpu.device_async_create_group
// CHECK-NEXT: nvvm.cp.async.wait.group 2
// CHECK-NEXT: nvvm.cp.async.bulk.commit.group
// CHECK-NEXT: nvvm.cp.async.bulk.wait_group 1 {read}
// CHECK-NEXT: nvvm.cp.async.bulk.wait_group 0{{$}}
func.func @queues() attributes {tile.warps = 1} {
  "tile.commit"() {queue = "copy"} : () -> ()
  "tile.wait"() {pending = 2, until = "copy"} : () -> ()
  "tile.commit"() {queue = "bulk"} : () -> ()
  "tile.wait"() {pending = 1, until = "bulk_read"} : () -> ()
  "tile.wait"() {pending = 0, until = "bulk"} : () -> ()
  return
}
