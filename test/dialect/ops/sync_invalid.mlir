// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @too_many_pending() {
  // expected-error @below {{cannot leave 64 groups pending}}
  // expected-error @below {{remedy: use a count from 0 to 63}}
  "tile.wait"() {pending = 64 : i64, until = "copy"} : () -> ()
  return
}

// -----

func.func @ring_that_nobody_takes() {
  %ring = "tile.ring"() {stages = 2 : i64} : () -> !tile.ring
  // expected-error @below {{an arrival count is out of range}}
  // expected-error @below {{remedy: count one arrival for each warp}}
  "tile.init_ring"(%ring) {putters = 1 : i64, takers = 0 : i64} : (!tile.ring) -> ()
  return
}

// -----

func.func @mmas_without_their_mbarrier() {
  // expected-error @below {{only a wait for tcgen05 MMAs has an mbarrier}}
  "tile.wait"() {pending = 0, until = "tensor_mma"} : () -> ()
  return
}

// -----

func.func @relaxed_block_barrier() {
  // expected-error @below {{only a cluster barrier in a role can be relaxed}}
  // expected-error @below {{remedy: leave the order out}}
  "tile.barrier"() {order = "relaxed", scope = "block"} : () -> ()
  return
}
