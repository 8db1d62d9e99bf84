// RUN: tilewright-opt %s --tile-infer-sync --tile-assign-warps --convert-tile-to-nvgpu --target sm_100a \
// RUN:   | FileCheck %s
!matrix = memref<64x64xf16, 3>
!cells = memref<64x64xf32, 6>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

// CHECK-LABEL: llvm.func @a_pair_of_blocks
// CHECK: nvvm.cluster.wait
// CHECK: nvvm.tcgen05.alloc {{.*}}cta_2
// CHECK-NEXT: nvvm.tcgen05.relinquish_alloc_permit
// CHECK: nvvm.barrier0
// The role that reads the result frees it in the first block.
// CHECK: nvvm.tcgen05.ld
// CHECK: nvvm.tcgen05.wait <load>
// CHECK-NEXT: nvvm.tcgen05.fence <before>
// CHECK: nvvm.mapa
// The second block relays each full slot to the first, whose commits arrive in both.
// CHECK: nvvm.mbarrier.try_wait {{.*}}scope = #nvvm.mem_scope<cluster>
// CHECK: nvvm.mapa
// CHECK-NEXT: nvvm.mbarrier.arrive {{.*}}scope = #nvvm.mem_scope<cluster>
// CHECK: nvvm.tcgen05.mma
// CHECK-COUNT-2: nvvm.tcgen05.commit {{.*}}multicast_mask{{.*}}cta_2
// CHECK: nvvm.tcgen05.fence <before>
// CHECK-NEXT: nvvm.cluster.arrive
// CHECK-NEXT: nvvm.cluster.wait
// CHECK-NEXT: nvvm.tcgen05.fence <after>
// CHECK: nvvm.tcgen05.dealloc {{.*}}cta_2
func.func @a_pair_of_blocks(%n: i64, %flag: i1) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %pool = "tile.tensor_pool"() {columns = 128, offset = 36952, pair} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() {offset = 36944} : () -> !tile.mbarrier
  %operands = "tile.ring"() {offset = 36864, stages = 3} : () -> !tile.ring
  %all = "tile.ring_buffer"(%operands) {offset = 0, panel = 128} : (!tile.ring) -> !matrix
  %halves = "tile.ring_buffer"(%operands) {offset = 24576, panel = 64} : (!tile.ring) -> memref<64x32xf16, 3>
  %results = "tile.ring"() {offset = 36912, stages = 2} : () -> !tile.ring
  %copies = "tile.tensor_buffer"(%results) {column = 0} : (!tile.ring) -> !cells
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%operands) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %result = "tile.put"(%results) : (!tile.ring) -> !tile.slot
    %cells = "tile.slot_buffer"(%result, %copies) : (!tile.slot, !cells) -> !cells
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%operands) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %half = "tile.slot_buffer"(%s, %halves) : (!tile.slot, memref<64x32xf16, 3>) -> memref<64x32xf16, 3>
      "tile.tensor_mma"(%b, %half, %cells, %flag, %done) {pair} : (!matrix, memref<64x32xf16, 3>, !cells, i1, !tile.mbarrier) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    "tile.release"(%result) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%results) : (!tile.ring) -> !tile.slot
    %cells = "tile.slot_buffer"(%s, %copies) : (!tile.slot, !cells) -> !cells
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}
