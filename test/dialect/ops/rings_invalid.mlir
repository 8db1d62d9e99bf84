// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @no_stages() {
  // expected-error @below {{a ring cannot have 0 stages}}
  // expected-error @below {{cause: the limit is 1 to 16}}
  // expected-error @below {{remedy: use 2 to 5 for most kernels}}
  %ring = "tile.ring"() {stages = 0 : i64} : () -> !tile.ring
  return
}

// -----

func.func @too_many_stages() {
  // expected-error @below {{a ring cannot have 17 stages}}
  // expected-error @below {{cause: the limit is 1 to 16}}
  // expected-error @below {{remedy: use 2 to 5 for most kernels}}
  %ring = "tile.ring"() {stages = 17 : i64} : () -> !tile.ring
  return
}

// -----

func.func @buffer_without_a_slot() {
  %ring = "tile.ring"() {stages = 2 : i64} : () -> !tile.ring
  // expected-error @below {{a ring's buffer is used outside a slot}}
  // expected-error @below {{cause: tile.clear uses it directly}}
  // expected-error @below {{remedy: reach it through tile.slot_buffer, between a put or take and its release}}
  %buffer = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<64xf16, 3>
  "tile.clear"(%buffer) : (memref<64xf16, 3>) -> ()
  return
}

// -----

func.func @buffer_of_another_ring() {
  %ring = "tile.ring"() {stages = 2 : i64} : () -> !tile.ring
  %other = "tile.ring"() {stages = 2 : i64} : () -> !tile.ring
  %buffer = "tile.ring_buffer"(%other) : (!tile.ring) -> memref<64xf16, 3>
  scf.execute_region no_inline {
    %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    // expected-error @below {{the buffer does not belong to the slot's ring}}
    // expected-error @below {{remedy: pass a tile.ring_buffer of the ring that the slot was put to or taken from}}
    %target = "tile.slot_buffer"(%empty, %buffer) : (!tile.slot, memref<64xf16, 3>) -> memref<64xf16, 3>
    "tile.release"(%empty) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1 : i64}
  scf.execute_region no_inline {
    %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.release"(%full) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4 : i64}
  return
}

// -----

func.func @late_outside_a_loop() {
  %ring = "tile.ring"() {stages = 3 : i64} : () -> !tile.ring
  %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
  // expected-error @below {{only a slot that is taken in a loop can be released late}}
  "tile.release"(%full) {late} : (!tile.slot) -> ()
  return
}
