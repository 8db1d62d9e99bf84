// RUN: tilewright-opt %s --tile-verify --split-input-file --verify-diagnostics

// Everything that the cases below get wrong, done right.
module attributes {tile.version = 1} {
  func.func @valid(%t: memref<?x?xf32, strided<[1, ?]>, 1> {tile.aligned, tile.name = "t"}, %n: i64, %p: i1, %x: f32)
      attributes {tile.cluster = array<i64: 2, 1, 1>, tile.pdl, tile.persistent, tile.warps = 32} {
    %zero = "tile.constant"() {value = 0} : () -> i64
    %one = "tile.constant"() {value = 1} : () -> i64
    scf.execute_region no_inline {
      %start = "tile.splat"(%x) : (f32) -> tensor<8x8xf32>
      %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> tensor<8x8xf32> : i64 {
        scf.if %p {
          "tile.store"(%acc, %t, %i, %i) : (tensor<8x8xf32>, memref<?x?xf32, strided<[1, ?]>, 1>, i64, i64) -> ()
        }
        scf.yield %acc : tensor<8x8xf32>
      } {tile.stages = 16}
      scf.yield
    } {tile.warps = 1}
    return
  }
}

// -----

// expected-error @below {{this IR is in another format}}
module attributes {tile.version = 2} {
}

// -----

// expected-error @below {{tile.cluster_id stands outside a kernel}}
%a = "tile.cluster_id"() : () -> i64

// -----

// expected-error @below {{func.func has no attribute 'tile.wraps'}}
func.func @misspelt_attribute() attributes {tile.wraps = 4} {
  return
}

// -----

// expected-error @below {{attribute 'tile.warps' has the wrong form}}
func.func @text_for_a_count() attributes {tile.warps = "four"} {
  return
}

// -----

// expected-error @below {{cannot run on 33 warps}}
func.func @too_many_warps() attributes {tile.warps = 33} {
  return
}

// -----

// expected-error @below {{a kernel has one block and no results}}
func.func @result(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @below {{a kernel has one block and no results}}
func.func private @declaration()

// -----

// expected-error @below {{tile.name of argument 0 is not a string}}
func.func @numeric_name(%x: f32 {tile.name = 1}) {
  return
}

// -----

// expected-error @below {{argument 'xs' has an unsupported type}}
func.func @tile_argument(%xs: tensor<8xf32> {tile.name = "xs"}) {
  return
}

// -----

// expected-error @below {{argument 'arg0' has an unsupported type}}
func.func @fixed_stride(%t: memref<?x?xf32, strided<[64, 1]>, 1>) {
  return
}

// -----

// expected-error @below {{cannot make clusters of (4, 4, 1)}}
func.func @large_cluster() attributes {tile.cluster = array<i64: 4, 4, 1>} {
  return
}

// -----

func.func @foreign_op(%n: i64) {
  // expected-error @below {{arith.addi is not allowed in a kernel}}
  %a = arith.addi %n, %n : i64
  return
}

// -----

func.func @carried_view(%t: memref<?xf32, 1>, %n: i64) {
  // expected-error @below {{only scalars and tiles can be carried}}
  %a = scf.for %i = %n to %n step %n iter_args(%view = %t) -> memref<?xf32, 1> : i64 {
    scf.yield %view : memref<?xf32, 1>
  }
  return
}

// -----

func.func @narrow_loop(%n: i32) {
  // expected-error @below {{a loop counts upwards in i64}}
  scf.for %i = %n to %n step %n : i32 {
  }
  return
}

// -----

func.func @backward_loop(%n: i64) {
  %back = "tile.constant"() {value = -1} : () -> i64
  // expected-error @below {{a loop counts upwards in i64}}
  scf.for %i = %n to %n step %back : i64 {
  }
  return
}

// -----

func.func @no_stages(%n: i64) {
  // expected-error @below {{a loop cannot have 17 stages}}
  scf.for %i = %n to %n step %n : i64 {
  } {tile.stages = 17}
  return
}

// -----

func.func @too_many_copies(%n: i64) {
  // expected-error @below {{a loop cannot be unrolled 65 times}}
  scf.for %i = %n to %n step %n : i64 {
  } {tile.unroll = 65}
  return
}

// -----

func.func @role_without_warps() {
  // expected-error @below {{cannot run on 0 warps}}
  scf.execute_region no_inline {
    scf.yield
  }
  return
}

// -----

func.func @nested_roles() {
  scf.execute_region no_inline {
    // expected-error @below {{a role has one block and no results, and is in no other}}
    scf.execute_region no_inline {
      scf.yield
    } {tile.warps = 1}
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @roles_apart(%p: i1) {
  scf.execute_region no_inline {
    scf.yield
  } {tile.warps = 4}
  scf.if %p {
    // expected-error @below {{the roles of a kernel must stand side by side}}
    scf.execute_region no_inline {
      scf.yield
    } {tile.warps = 1}
  }
  return
}

// -----

func.func @tile_crosses_into_a_role(%x: f32) {
  %xs = "tile.splat"(%x) : (f32) -> tensor<8xf32>
  scf.execute_region no_inline {
    // expected-error @below {{a role uses a tile from outside it}}
    %a = "tile.neg"(%xs) : (tensor<8xf32>) -> tensor<8xf32>
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @never_released() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  // expected-error @below {{this slot is not released exactly once}}
  // expected-error @below {{cause: it has 0 releases}}
  %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  return
}

// -----

func.func @released_on_a_condition(%p: i1) {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  // expected-error @below {{cause: its release is in another block}}
  %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  scf.if %p {
    "tile.release"(%slot) : (!tile.slot) -> ()
  }
  return
}

// -----

func.func @used_after_release() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %buffer = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<64xf32, 3>
  %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  %target = "tile.slot_buffer"(%slot, %buffer) : (!tile.slot, memref<64xf32, 3>) -> memref<64xf32, 3>
  "tile.release"(%slot) : (!tile.slot) -> ()
  // expected-error @below {{this slot has already been released}}
  "tile.clear"(%target) : (memref<64xf32, 3>) -> ()
  return
}
