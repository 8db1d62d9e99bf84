// DEFINE: %{lower} = tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics
// RUN: %{lower} | FileCheck %s --check-prefixes=CHECK,HOPPER --implicit-check-not=__assertfail
// RUN: %{lower} --target sm_80 --wait-timeout | FileCheck %s --check-prefixes=CHECK,AMPERE --implicit-check-not='{{try_wait|nvvm.elect}}'
!buffer = memref<32xi32, 3>

// CHECK-LABEL: llvm.func @a_ring
// One thread initialises a full and an empty mbarrier for each stage.
// They count warps, or before sm_90 lanes. A putter's lanes also arrive for their copies.
// HOPPER-DAG: %[[FULL:.*]] = llvm.mlir.constant(33 : i64)
// HOPPER-DAG: %[[EMPTY:.*]] = llvm.mlir.constant(4 : i64)
// AMPERE-DAG: %[[FULL:.*]] = llvm.mlir.constant(64 : i64)
// AMPERE-DAG: %[[EMPTY:.*]] = llvm.mlir.constant(128 : i64)
// HOPPER: nvvm.elect.sync
// CHECK: %[[PUTTERS:.*]] = builtin.unrealized_conversion_cast %[[FULL]] : i64 to index
// CHECK-COUNT-2: nvgpu.mbarrier.init %{{.*}}], %[[PUTTERS]] : {{.*}}num_barriers = 4>
// CHECK: %[[TAKERS:.*]] = builtin.unrealized_conversion_cast %[[EMPTY]] : i64 to index
// CHECK-COUNT-2: nvgpu.mbarrier.init %{{.*}}], %[[TAKERS]] :
// HOPPER-NEXT: nvvm.fence.mbarrier.init
// The taker. Before sm_90 a wait is a loop, and with --wait-timeout it gives up in the end.
// HOPPER: nvgpu.mbarrier.try_wait.parity
// AMPERE: scf.while
// AMPERE: nvvm.mbarrier.test.wait
// AMPERE: nvvm.read.ptx.sreg.globaltimer
// AMPERE: llvm.call @__assertfail
// CHECK: llvm.load %{{.*}} : !llvm.ptr<3> -> i32
// HOPPER: scf.if
// CHECK: nvgpu.mbarrier.arrive
// The putter.
// CHECK: } else {
// HOPPER: nvgpu.mbarrier.try_wait.parity
// CHECK: nvvm.cp.async.mbarrier.arrive %{{[0-9]+}} {noinc = true}
// CHECK: nvgpu.mbarrier.arrive
func.func @a_ring(%fill: i32) attributes {tile.warps = 5} {
  %ring = "tile.ring"() {offset = 256, stages = 2} : () -> !tile.ring
  %buffer = "tile.ring_buffer"(%ring) {inner = 0, offset = 0} : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  scf.execute_region no_inline {
    %zero = "tile.constant"() {value = 0} : () -> i64
    %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%full) : (!tile.slot) -> ()
    %stage = "tile.slot_buffer"(%full, %buffer) : (!tile.slot, !buffer) -> !buffer
    %row = "tile.load"(%stage, %fill, %zero) : (!buffer, i32, i64) -> tensor<32xi32, "reg[] lane[32x1@0] warp[4]">
    "tile.arrive"(%full) : (!tile.slot) -> ()
    "tile.release"(%full) : (!tile.slot) -> ()
    scf.yield
  } {tile.first_warp = 0, tile.warps = 4}
  scf.execute_region no_inline {
    %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%empty) : (!tile.slot) -> ()
    "tile.copy_arrive"(%empty) : (!tile.slot) -> ()
    "tile.arrive"(%empty) : (!tile.slot) -> ()
    "tile.release"(%empty) : (!tile.slot) -> ()
    scf.yield
  } {tile.first_warp = 4, tile.warps = 1}
  return
}

// -----

func.func @not_allocated() attributes {tile.warps = 1} {
  // expected-error @below {{this mbarrier has no place in shared memory}}
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  return
}

// -----

func.func @not_synchronised() attributes {tile.warps = 1} {
  %ring = "tile.ring"() {offset = 0, stages = 2} : () -> !tile.ring
  %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  // expected-error @below {{this slot is never handed over}}
  "tile.release"(%empty) : (!tile.slot) -> ()
  %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
  "tile.release"(%full) : (!tile.slot) -> ()
  return
}
