// RUN: tilewright-opt %s --tile-infer-sync --tile-verify-sync --target sm_100a \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!matrix = memref<64x64xf16, 3>
!cells = memref<64x64xf32, 6>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

// MMAs on one accumulator run in order. One warp waits for them, and tells the others.
// CHECK-LABEL: @in_one_role
// CHECK: "tile.init_tensor_pool"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "block"}
// CHECK: "tile.tensor_mma"
// CHECK-NEXT: "tile.tensor_mma"
// CHECK-NEXT: "tile.wait"(%{{.*}}until = "tensor_mma"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role", tensor}
// CHECK-NEXT: "tile.tmem_load"
// CHECK-NEXT: "tile.wait"() {{.*}}until = "tmem_load"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role", tensor}
// CHECK-NEXT: "tile.tensor_mma"
// CHECK-NEXT: "tile.wait"(%{{.*}}the role ends
// CHECK: "tile.barrier"() {{.*}}scope = "block", tensor}
// CHECK-NEXT: "tile.free_tensor_pool"
func.func @in_one_role(%flag: i1) {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %cells = "tile.tensor_buffer"() : () -> !cells
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// In one warpgroup no two warps share a lane, whatever the buffers.
// CHECK-LABEL: @a_store_over_a_load
// CHECK: "tile.barrier"
// CHECK: "tile.tmem_load"
// CHECK-NEXT: "tile.wait"() {{.*}}until = "tmem_load"
// CHECK-NEXT: "tile.tmem_store"
// CHECK-NEXT: "tile.wait"() {{.*}}until = "tmem_store"
// CHECK: "tile.barrier"
func.func @a_store_over_a_load() {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  scf.execute_region no_inline {
    %cells = "tile.tensor_buffer"() {column = 0} : () -> !cells
    %over = "tile.tensor_buffer"() {column = 0} : () -> !cells
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    "tile.tmem_store"(%sum, %over) : (!accumulator, !cells) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// The role that starts the MMAs never waits for them.
// CHECK-LABEL: @through_rings
// CHECK-NOT: "tile.init_mbarrier"
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"({{.*}}, tensor}
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.tensor_mma"
// CHECK-NEXT: "tile.arrive"({{.*}}) {by_commit
// CHECK: "tile.arrive"({{.*}}) {by_commit
// CHECK: "tile.mbarrier_wait"({{.*}}, tensor}
// CHECK: "tile.wait"() {{.*}}until = "tmem_load"
// CHECK-NEXT: "tile.arrive"({{.*}}, tensor}
// CHECK: "tile.barrier"
func.func @through_rings(%n: i64, %flag: i1) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %pool = "tile.tensor_pool"() {columns = 128} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  %operands = "tile.ring"() {stages = 3} : () -> !tile.ring
  %all = "tile.ring_buffer"(%operands) : (!tile.ring) -> !matrix
  %results = "tile.ring"() {stages = 2} : () -> !tile.ring
  %copies = "tile.tensor_buffer"(%results) : (!tile.ring) -> !cells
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
      "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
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

// CHECK-LABEL: @a_pair_of_blocks
// CHECK: "tile.init_ring"({{.*}}) {pair = "takes", putters = 1 : i64, takers = 1 : i64}
// CHECK: "tile.init_ring"({{.*}}) {pair = "puts", putters = 1 : i64, takers = 8 : i64}
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "cluster"}
// CHECK-NEXT: "tile.init_tensor_pool"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "block"}
// CHECK: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.arrive"
// CHECK-COUNT-2: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.relay"
// CHECK-COUNT-2: "tile.arrive"({{.*}}) {by_commit
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.wait"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.barrier"() {{.*}}scope = "cluster", tensor}
// CHECK-NEXT: "tile.free_tensor_pool"
func.func @a_pair_of_blocks(%n: i64, %flag: i1) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %pool = "tile.tensor_pool"() {columns = 128, pair} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  %operands = "tile.ring"() {stages = 3} : () -> !tile.ring
  %all = "tile.ring_buffer"(%operands) : (!tile.ring) -> !matrix
  %halves = "tile.ring_buffer"(%operands) : (!tile.ring) -> memref<64x32xf16, 3>
  %results = "tile.ring"() {stages = 2} : () -> !tile.ring
  %copies = "tile.tensor_buffer"(%results) : (!tile.ring) -> !cells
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
