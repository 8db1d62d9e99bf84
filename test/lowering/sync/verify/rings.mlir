// RUN: tilewright-opt %s --tile-verify-sync --split-input-file --verify-diagnostics
!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @proved(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.slot, i64) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
      "tile.proxy_fence"() {space = "shared"} : () -> ()
      "tile.barrier"() {scope = "warp"} : () -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

// Undecided, and accepted.
func.func @counts_that_may_agree(%n: i64, %m: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %m step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @counts_that_differ(%n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %width = "tile.constant"() {value = 64} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %whole = "tile.floordiv"(%n, %width) : (i64, i64) -> i64
    scf.for %i = %zero to %whole step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %width : i64 {
      // expected-error @below {{the roles do not use the ring equally often}}
      // expected-error @below {{cause: with arg0 = 1000, line}}
      // expected-error @below {{puts 15 slots}}
      // expected-error @below {{takes 16 slots}}
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @nobody_takes() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    // expected-error @below {{the ring is only put to}}
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @reads_that_are_not_fenced(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.slot, i64) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.barrier"() {scope = "warp"} : () -> ()
    // expected-error @below {{refuted: missing a proxy fence on shared memory, then a warp barrier}}
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @lanes_that_are_not_gathered() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    // expected-error @below {{refuted: missing a warp barrier}}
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
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_tied_copy_is_still_running(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.copy_arrive"(%s) : (!tile.slot) -> ()
    // expected-error @below {{refuted: missing a commit, then a copy wait}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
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
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_tied_copy_is_not_fenced(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.copy_arrive"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    // expected-error @below {{refuted: missing a proxy fence on shared memory}}
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @no_wait() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    // expected-error @below {{refuted: this slot needs exactly one wait, in the same block}}
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @an_access_after_the_arrival(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.arrive"(%s) : (!tile.slot) -> ()
    // expected-error @below {{refuted: the slot is not this side's here}}
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @wrong_arrival_counts() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  // expected-error @below {{refuted: the mbarriers of the ring count the wrong arrivals}}
  // expected-error @below {{remedy: set takers = 4}}
  "tile.init_ring"(%ring) {putters = 1, takers = 3} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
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
  return
}

// -----

func.func @no_barrier_after_the_initialisation() {
  // expected-error @below {{refuted: an mbarrier may be used before it is set up}}
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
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
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @a_buffer_over_the_mbarriers() {
  // expected-error @below {{refuted: a ring or an mbarrier shares its bytes}}
  %ring = "tile.ring"() {offset = 128, stages = 2} : () -> !tile.ring
  %over = "tile.shared"() {offset = 0} : () -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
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
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @a_kept_slot_is_never_freed() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.keep"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    // expected-error @below {{refuted: missing an arrival for the kept slot}}
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @keeping_the_only_slot(%n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 1} : () -> !tile.ring
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      // expected-error @below {{these roles would wait for each other}}
      // expected-error @below {{waits for a free slot of the ring, which has 1, while line}}
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive_kept"(%ring) : (!tile.ring) -> ()
      "tile.keep"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    "tile.arrive_kept"(%ring) : (!tile.ring) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @a_role_that_fills_its_own_ring_too_far() {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %three = "tile.constant"() {value = 3} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  "tile.init_ring"(%ring) {putters = 4, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    scf.for %i = %zero to %three step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      // expected-error @below {{this role would wait forever for itself}}
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.for %i = %zero to %three step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
      "tile.arrive"(%s) : (!tile.slot) -> ()
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_block_that_ends_too_soon(%x: !tensor) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  // expected-error @below {{refuted: missing a cluster barrier at the end}}
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 8, cluster_wide} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "cluster"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>, multicast} : (!tensor, !buffer, !tile.slot, i64) -> ()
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
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_putter_that_touches_what_is_multicast(%x: !tensor) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 8, cluster_wide} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "cluster"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    // expected-error @below {{refuted: another block may be writing this part of the slot}}
    "tile.clear"(%b) : (!buffer) -> ()
    "tile.proxy_fence"() {space = "shared"} : () -> ()
    "tile.barrier"() {scope = "warp"} : () -> ()
    "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>, multicast} : (!tensor, !buffer, !tile.slot, i64) -> ()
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
  "tile.barrier"() {scope = "cluster"} : () -> ()
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @blocks_that_fetch_different_data(%x: !tensor) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  // expected-error @below {{undecided: the blocks of a cluster may not all use the ring alike}}
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 8, cluster_wide} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "cluster"} : () -> ()
  scf.execute_region no_inline {
    %rank = "tile.cluster_rank"() : () -> i64
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    "tile.tma_load"(%x, %b, %s, %rank) {box = array<i64: 64>, multicast} : (!tensor, !buffer, !tile.slot, i64) -> ()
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
  "tile.barrier"() {scope = "cluster"} : () -> ()
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

func.func @a_load_that_outlives_the_meeting(%x: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  "tile.init_ring"(%ring) {putters = 1, takers = 4} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    // expected-error @below {{undecided: this copy may still be reading 'arg0' when the roles meet}}
    "tile.tma_load"(%x, %b, %s, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.slot, i64) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    "tile.rendezvous"() {id = 0} : () -> ()
    "tile.clear"(%x) : (!tensor) -> ()
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}
