// RUN: tilewright-opt %s --tile-split-roles --split-input-file --verify-diagnostics | FileCheck %s
!tensor = memref<?xi64, strided<[1]>, 1>

// CHECK-LABEL: @no_roles_become_one
// CHECK-NEXT: scf.execute_region
// CHECK-NEXT: "tile.store"
// CHECK: } {tile.warps = 2 : i64}
func.func @no_roles_become_one(%t: !tensor, %i: i64) attributes {tile.warps = 2} {
  "tile.store"(%i, %t, %i) : (i64, !tensor, i64) -> ()
  return
}

// CHECK-LABEL: @each_role_gets_the_loop_and_the_scalars_that_it_needs
// CHECK-NEXT: scf.execute_region
// CHECK: scf.for
// CHECK-NEXT: "tile.mul"
// CHECK-NEXT: "tile.store"(%{{.*}}, %arg0,
// CHECK: } {tile.warps = 1 : i64}
// CHECK-NEXT: scf.execute_region
// CHECK: scf.for
// CHECK-NEXT: "tile.store"(%{{.*}}, %arg1,
// CHECK-NOT: tile.rendezvous
func.func @each_role_gets_the_loop_and_the_scalars_that_it_needs(%a: !tensor, %b: !tensor, %n: i64) {
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.for %i = %one to %n step %one : i64 {
    %square = "tile.mul"(%i, %i) : (i64, i64) -> i64
    scf.execute_region no_inline {
      "tile.store"(%square, %a, %i) : (i64, !tensor, i64) -> ()
      scf.yield
    } {tile.warps = 1}
    scf.execute_region no_inline {
      "tile.store"(%i, %b, %i) : (i64, !tensor, i64) -> ()
      scf.yield
    } {tile.warps = 4}
  }
  return
}

// The widest role runs the code outside, and the other waits for it.
// CHECK-LABEL: @roles_meet_after_a_store_that_one_reads
// CHECK-NEXT: scf.execute_region
// CHECK-NEXT: "tile.rendezvous"() {id = [[ID:[0-9]+]]
// CHECK-NEXT: "tile.atomic_add"
// CHECK: scf.execute_region
// CHECK-NEXT: "tile.store"(%arg2, %arg0,
// CHECK-NEXT: "tile.rendezvous"() {id = [[ID]]
// CHECK-NEXT: "tile.store"(%arg2, %arg1,
func.func @roles_meet_after_a_store_that_one_reads(%a: !tensor, %b: !tensor, %i: i64) {
  "tile.store"(%i, %a, %i) : (i64, !tensor, i64) -> ()
  scf.execute_region no_inline {
    %old = "tile.atomic_add"(%i, %a, %i) : (i64, !tensor, i64) -> i64
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    "tile.store"(%i, %b, %i) : (i64, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @a_scalar_that_cannot_be_computed_twice_is_passed
// CHECK: %[[CELL:.*]] = "tile.shared"()
// CHECK-NOT: tile.atomic_add
// CHECK: "tile.rendezvous"
// CHECK: %[[TICKET:.*]] = "tile.load"(%[[CELL]],
// CHECK: "tile.store"(%[[TICKET]], %arg1,
// CHECK: %[[OLD:.*]] = "tile.atomic_add"
// CHECK: "tile.store"(%[[OLD]], %[[CELL]],
// CHECK-NEXT: "tile.rendezvous"
func.func @a_scalar_that_cannot_be_computed_twice_is_passed(%counter: !tensor, %out: !tensor, %i: i64) {
  %ticket = "tile.atomic_add"(%i, %counter, %i) : (i64, !tensor, i64) -> i64
  scf.execute_region no_inline {
    "tile.store"(%ticket, %out, %i) : (i64, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @between(%t: memref<?xi64, strided<[1]>, 1>, %i: i64) {
  scf.execute_region no_inline { scf.yield } {tile.warps = 1}
  // expected-error @below {{this stands between two roles}}
  "tile.store"(%i, %t, %i) : (i64, memref<?xi64, strided<[1]>, 1>, i64) -> ()
  scf.execute_region no_inline { scf.yield } {tile.warps = 1}
  return
}

// -----

func.func @ring_outside() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  // expected-error @below {{a ring is used outside the roles}}
  %empty = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
  "tile.release"(%empty) : (!tile.slot) -> ()
  scf.execute_region no_inline {
    %full = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.release"(%full) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  return
}
