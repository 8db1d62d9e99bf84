// RUN: tilewright-opt %s --tile-verify-sync --target sm_100a --split-input-file --verify-diagnostics
!matrix = memref<64x64xf16, 3>
!cells = memref<64x64xf32, 6>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

func.func @proved(%flag: i1) {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %cells = "tile.tensor_buffer"() : () -> !cells
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    "tile.wait"(%done) {pending = 0, until = "tensor_mma"} : (!tile.mbarrier) -> ()
    "tile.barrier"() {scope = "role", tensor} : () -> ()
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    "tile.wait"() {pending = 0, until = "tmem_load"} : () -> ()
    scf.yield
  } {tile.warps = 4}
  "tile.barrier"() {scope = "block", tensor} : () -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}

// -----

!matrix = memref<64x64xf16, 3>
!cells = memref<64x64xf32, 6>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

func.func @a_barrier_without_the_fences(%flag: i1) {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %cells = "tile.tensor_buffer"() : () -> !cells
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    "tile.wait"(%done) {pending = 0, until = "tensor_mma"} : (!tile.mbarrier) -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    // expected-error @below {{refuted: missing a role barrier marked tensor}}
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  "tile.barrier"() {scope = "block", tensor} : () -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}

// -----

!matrix = memref<64x64xf16, 3>
!cells = memref<64x64xf32, 6>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

func.func @an_mma_over_a_load(%flag: i1) {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %cells = "tile.tensor_buffer"() : () -> !cells
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    "tile.barrier"() {scope = "role", tensor} : () -> ()
    // expected-error @below {{refuted: missing a tmem_load wait}}
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    scf.yield
  } {tile.warps = 4}
  "tile.barrier"() {scope = "block", tensor} : () -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}

// -----

!matrix = memref<64x64xf16, 3>
!cells = memref<64x64xf32, 6>

func.func @buffers_that_share_columns(%flag: i1) {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %cells = "tile.tensor_buffer"() {column = 0} : () -> !cells
    %over = "tile.tensor_buffer"() {column = 0} : () -> !cells
    "tile.tensor_mma"(%b, %b, %cells, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    // expected-error @below {{refuted: missing a tensor_mma wait}}
    "tile.tensor_mma"(%b, %b, %over, %flag, %done) : (!matrix, !matrix, !cells, i1, !tile.mbarrier) -> ()
    scf.yield
  } {tile.warps = 4}
  "tile.barrier"() {scope = "block", tensor} : () -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}

// -----

func.func @a_pool_that_is_not_freed() {
  // expected-error @below {{refuted: tensor memory is not freed after its last use}}
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!cells = memref<64x64xf32, 6>

func.func @a_slot_without_the_fence() {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.tensor_buffer"(%ring) : (!tile.ring) -> !cells
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    // expected-error @below {{refuted: missing the fence for tensor memory}}
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  "tile.barrier"() {scope = "block", tensor} : () -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}

// -----

!cells = memref<64x64xf32, 6>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

func.func @a_commit_for_other_work() {
  %pool = "tile.tensor_pool"() {columns = 64} : () -> !tile.tensor_pool
  %done = "tile.mbarrier"() : () -> !tile.mbarrier
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.tensor_buffer"(%ring) : (!tile.ring) -> !cells
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.init_mbarrier"(%done) : (!tile.mbarrier) -> ()
  "tile.init_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) {tensor} : (!tile.slot) -> ()
    "tile.arrive"(%s) {by_commit} : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) {tensor} : (!tile.slot) -> ()
    %cells = "tile.slot_buffer"(%s, %all) : (!tile.slot, !cells) -> !cells
    %sum = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    // expected-error @below {{refuted: a commit hands over only what tcgen05 MMAs did}}
    "tile.arrive"(%s) {by_commit} : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  "tile.barrier"() {scope = "block", tensor} : () -> ()
  "tile.free_tensor_pool"(%pool) : (!tile.tensor_pool) -> ()
  return
}
