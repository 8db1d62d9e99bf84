// RUN: tilewright-opt %s --tile-verify-sync --split-input-file --verify-diagnostics
!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

// Most cases below leave out one of these steps.
func.func @proved(%x: !tensor, %y: !tensor, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %n step %one : i64 {
      "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
      "tile.commit"() {queue = "copy"} : () -> ()
      "tile.wait"() {pending = 0, until = "copy"} : () -> ()
      "tile.proxy_fence"() {space = "shared"} : () -> ()
      "tile.barrier"() {scope = "role"} : () -> ()
      "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
      "tile.commit"() {queue = "bulk"} : () -> ()
      "tile.wait"() {pending = 0, until = "bulk"} : () -> ()
      "tile.barrier"() {scope = "role"} : () -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @nothing_at_all(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    // expected-error @below {{refuted: missing a commit, then a copy wait with at most 0 pending, then a proxy fence on shared memory, then a role barrier}}
    // expected-error @below {{it is needed after a copy writes a shared buffer (hazards.mlir:}}
    // expected-error @below {{remedy: add it, or let --tile-infer-sync do so}}
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @a_warp_barrier_is_too_narrow(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    "tile.barrier"() {scope = "warp"} : () -> ()
    // expected-error @below {{refuted: missing a role barrier}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @elements_that_only_may_be_the_same(%n: i64, %m: i64, %fill: f32) {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.store"(%fill, %b, %n) : (f32, !buffer, i64) -> ()
    // expected-error @below {{undecided: missing a role barrier}}
    %r = "tile.load"(%b, %fill, %m) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_wait_that_leaves_too_many(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.commit"() {queue = "copy"} : () -> ()
    "tile.commit"() {queue = "copy"} : () -> ()
    "tile.wait"() {pending = 2, until = "copy"} : () -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    // expected-error @below {{refuted: missing a copy wait with at most 1 pending, then a role barrier}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_commit_on_one_path_only(%x: !tensor, %flag: i1, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.commit"() {queue = "copy"} : () -> ()
    scf.if %flag {
      "tile.commit"() {queue = "copy"} : () -> ()
    }
    "tile.wait"() {pending = 1, until = "copy"} : () -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    // expected-error @below {{refuted: missing a copy wait with at most 0 pending}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_fence_before_the_wait(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.commit"() {queue = "copy"} : () -> ()
    "tile.proxy_fence"() {space = "shared"} : () -> ()
    "tile.wait"() {pending = 0, until = "copy"} : () -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    // expected-error @below {{refuted: missing a proxy fence on shared memory}}
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_fence_on_the_readers_side(%y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    "tile.proxy_fence"() {space = "shared"} : () -> ()
    // expected-error @below {{undecided: no barrier follows the proxy fence}}
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_fence_on_the_wrong_space(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.proxy_fence"() {space = "shared"} : () -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    // expected-error @below {{refuted: missing a proxy fence on global memory}}
    "tile.tma_load"(%x, %b, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_read_wait_does_not_land_the_store(%y: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    "tile.commit"() {queue = "bulk"} : () -> ()
    "tile.wait"() {pending = 0, until = "bulk_read"} : () -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    // expected-error @below {{refuted: missing a bulk wait with at most 0 pending}}
    %r = "tile.load"(%y, %fill, %zero) : (!tensor, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @the_block_ends_too_soon(%y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    "tile.commit"() {queue = "bulk"} : () -> ()
    // expected-error @below {{refuted: missing a bulk_read wait with at most 0 pending}}
    // expected-error @below {{before the role ends}}
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @the_second_iteration(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %n step %one : i64 {
      // expected-error @below {{refuted: missing a role barrier}}
      "tile.clear"(%b) : (!buffer) -> ()
      "tile.barrier"() {scope = "role"} : () -> ()
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @no_iteration(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    scf.for %i = %zero to %n step %one : i64 {
      "tile.barrier"() {scope = "role"} : () -> ()
    }
    // expected-error @below {{refuted: missing a role barrier}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_load_that_nobody_awaits(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.tma_load"(%x, %b, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    // expected-error @below {{refuted: missing a wait on its mbarrier}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_phase_that_overtakes_its_waiters(%x: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %a = "tile.shared"() : () -> !buffer
    %b = "tile.shared"() : () -> !buffer
    "tile.tma_load"(%x, %a, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    "tile.mbarrier_wait"(%landed) : (!tile.mbarrier) -> ()
    // expected-error @below {{refuted: missing a role barrier}}
    // expected-error @below {{after every thread has seen the load land}}
    "tile.tma_load"(%x, %b, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @an_initialisation_that_only_one_thread_knows_of() {
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  scf.execute_region no_inline {
    // expected-error @below {{refuted: missing a role barrier}}
    // expected-error @below {{after an mbarrier is initialised}}
    "tile.mbarrier_wait"(%landed) : (!tile.mbarrier) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @no_initialisation() {
  // expected-error @below {{refuted: an mbarrier may be used before it is set up}}
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  scf.execute_region no_inline {
    "tile.mbarrier_wait"(%landed) : (!tile.mbarrier) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!matrix = memref<64x64xf16, 3>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

func.func @no_register_fence() {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    // expected-error @below {{refuted: missing a register fence}}
    %sum = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!matrix = memref<64x64xf16, 3>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

func.func @an_accumulator_read_early() {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %sum = "tile.wgmma"(%b, %b) {fence} : (!matrix, !matrix) -> !accumulator
    "tile.wait"() {pending = 1, until = "mma"} : () -> ()
    // expected-error @below {{refuted: missing a mma wait with at most 0 pending}}
    // expected-error @below {{before its result is used}}
    %twice = "tile.add"(%sum, %sum) : (!accumulator, !accumulator) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @a_barrier_for_some_warps() {
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %warp = "tile.warp_id"() : () -> i64
    %is_first = "tile.compare"(%warp, %one) {predicate = "lt"} : (i64, i64) -> i1
    scf.if %is_first {
      // expected-error @below {{undecided: some warps may skip this tile.barrier}}
      "tile.barrier"() {scope = "role"} : () -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @a_block_barrier_in_a_role() {
  scf.execute_region no_inline {
    // expected-error @below {{refuted: not every thread concerned reaches this tile.barrier}}
    "tile.barrier"() {scope = "block"} : () -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>

func.func @an_access_outside_the_roles(%x: !tensor) {
  // expected-error @below {{tile.clear stands outside the roles}}
  "tile.clear"(%x) : (!tensor) -> ()
  scf.execute_region no_inline {
    
    scf.yield
  } {tile.warps = 4}
  return
}
