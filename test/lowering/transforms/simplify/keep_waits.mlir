// RUN: tilewright-opt %s --tile-canonicalize --tile-keep-waits | FileCheck %s
// RUN: tilewright-opt %s --tile-to-nvgpu | FileCheck %s --check-prefix=LOWERED
!tensor = memref<?xi64, strided<[1]>, 1>

// CHECK-LABEL: @polls
// CHECK:       "tile.load"({{.*}}) {scope = "device"}
// CHECK-NOT:   tile.pause
// CHECK:       "tile.store"({{.*}}) {scope = "device"}
// LOWERED:     ld.relaxed.gpu.global
// LOWERED:     llvm.fence syncscope("device") acq_rel
// LOWERED:     llvm.fence syncscope("device") acq_rel
// LOWERED:     st.relaxed.gpu.global
func.func @polls(%x: !tensor, %first: i1) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %r:2 = scf.while (%i = %zero, %go = %first) : (i64, i1) -> (i64, i1) {
    scf.condition(%go) %i, %go : i64, i1
  } do {
  ^bb0(%i: i64, %go: i1):
    %next = "tile.add"(%i, %one) : (i64, i64) -> i64
    %v = "tile.load"(%x, %zero, %zero) : (!tensor, i64, i64) -> i64
    %again = "tile.compare"(%v, %zero) {predicate = "eq"} : (i64, i64) -> i1
    scf.yield %next, %again : i64, i1
  }
  "tile.store"(%one, %x, %one) : (i64, !tensor, i64) -> ()
  return
}

// CHECK-LABEL: @searches
// CHECK-NOT:   scope
// CHECK:       "tile.pause"
// LOWERED:     llvm.nvvm.nanosleep
func.func @searches(%x: !tensor, %first: i1) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %r:2 = scf.while (%i = %zero, %go = %first) : (i64, i1) -> (i64, i1) {
    scf.condition(%go) %i, %go : i64, i1
  } do {
  ^bb0(%i: i64, %go: i1):
    %next = "tile.add"(%i, %one) : (i64, i64) -> i64
    %v = "tile.load"(%x, %zero, %i) : (!tensor, i64, i64) -> i64
    %again = "tile.compare"(%v, %zero) {predicate = "eq"} : (i64, i64) -> i1
    scf.yield %next, %again : i64, i1
  }
  return
}
