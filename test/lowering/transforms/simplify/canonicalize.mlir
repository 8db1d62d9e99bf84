// RUN: tilewright-opt %s --tile-canonicalize | FileCheck %s
!out = memref<?xi64, strided<[1]>, 1>

// CHECK-LABEL: @by_factors
// CHECK-DAG: %[[ZERO:.*]] = "tile.constant"() {value = 0 : i64}
// CHECK-DAG: %[[UNKNOWN:.*]] = "tile.mod"
// CHECK: "tile.store"(%[[ZERO]], %arg0, %[[UNKNOWN]])
func.func @by_factors(%out: !out) {
  %block = "tile.block_id"() {axis = 0} : () -> i64
  %c8 = "tile.constant"() {value = 8} : () -> i64
  %c16 = "tile.constant"() {value = 16} : () -> i64
  %c32 = "tile.constant"() {value = 32} : () -> i64
  %start = "tile.mul"(%block, %c16) : (i64, i64) -> i64
  %known = "tile.mod"(%start, %c8) : (i64, i64) -> i64
  %unknown = "tile.mod"(%start, %c32) : (i64, i64) -> i64
  "tile.store"(%known, %out, %unknown) : (i64, !out, i64) -> ()
  return
}

// A block's number is never negative, but an argument may be.
// CHECK-LABEL: @branches_by_ranges
// CHECK-NOT: scf.if
// CHECK: "tile.store"(%arg1, %arg0, %arg1)
// CHECK-NEXT: %[[DOUBT:.*]] = "tile.compare"(%arg1,
// CHECK-NEXT: scf.if %[[DOUBT]]
func.func @branches_by_ranges(%out: !out, %n: i64) {
  %block = "tile.block_id"() {axis = 0} : () -> i64
  %zero = "tile.constant"() {value = 0} : () -> i64
  %never = "tile.compare"(%block, %zero) {predicate = "lt"} : (i64, i64) -> i1
  scf.if %never {
    "tile.store"(%zero, %out, %zero) : (i64, !out, i64) -> ()
  } else {
    "tile.store"(%n, %out, %n) : (i64, !out, i64) -> ()
  }
  %perhaps = "tile.compare"(%n, %zero) {predicate = "lt"} : (i64, i64) -> i1
  scf.if %perhaps {
    "tile.store"(%zero, %out, %zero) : (i64, !out, i64) -> ()
  }
  return
}

// CHECK-LABEL: @equal_ops_merge_but_loads_do_not
// CHECK-NEXT: %[[AT:.*]] = "tile.xor"(%arg1, %arg2)
// CHECK-NEXT: "tile.load"(%arg0, %arg1, %[[AT]])
// CHECK-NEXT: "tile.store"
// CHECK-NEXT: "tile.load"(%arg0, %arg1, %[[AT]])
func.func @equal_ops_merge_but_loads_do_not(%t: !out, %i: i64, %j: i64) {
  %at = "tile.xor"(%i, %j) : (i64, i64) -> i64
  %before = "tile.load"(%t, %i, %at) : (!out, i64, i64) -> i64
  "tile.store"(%before, %t, %j) : (i64, !out, i64) -> ()
  %again = "tile.xor"(%i, %j) : (i64, i64) -> i64
  %after = "tile.load"(%t, %i, %again) : (!out, i64, i64) -> i64
  "tile.store"(%after, %t, %i) : (i64, !out, i64) -> ()
  return
}

// CHECK-LABEL: @an_unused_load_is_dead_but_an_atomic_is_not
// CHECK-NEXT: "tile.atomic_add"
// CHECK-NEXT: return
func.func @an_unused_load_is_dead_but_an_atomic_is_not(%t: !out, %i: i64) {
  %read = "tile.load"(%t, %i, %i) : (!out, i64, i64) -> i64
  %old = "tile.atomic_add"(%i, %t, %i) : (i64, !out, i64) -> i64
  return
}
