// RUN: tilewright-opt %s --tile-allocate --split-input-file --verify-diagnostics | FileCheck %s
!buffer = memref<1024xi8, 3>

// CHECK-LABEL: @one_after_the_other_share_bytes
// CHECK-SAME: tile.shared_bytes = 1024 :
// CHECK-COUNT-2: offset = 0 :
func.func @one_after_the_other_share_bytes() {
  scf.execute_region no_inline {
    %a = "tile.shared"() : () -> !buffer
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%a) : (!buffer) -> ()
    "tile.clear"(%b) : (!buffer) -> ()
    scf.yield
  } {tile.warps = 1}
  return
}

// CHECK-LABEL: @but_not_when_a_loop_comes_back_to_the_first
// CHECK-SAME: tile.shared_bytes = 2048 :
// CHECK-DAG: offset = 0 :
// CHECK-DAG: offset = 1024 :
func.func @but_not_when_a_loop_comes_back_to_the_first(%n: i64) {
  scf.execute_region no_inline {
    %one = "tile.constant"() {value = 1} : () -> i64
    %a = "tile.shared"() : () -> !buffer
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %one to %n step %one : i64 {
      "tile.clear"(%a) : (!buffer) -> ()
      "tile.clear"(%b) : (!buffer) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  return
}

// CHECK-LABEL: @nor_between_roles
// CHECK-SAME: tile.shared_bytes = 2048 :
func.func @nor_between_roles() {
  scf.execute_region no_inline {
    %a = "tile.shared"() : () -> !buffer
    "tile.clear"(%a) : (!buffer) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    scf.yield
  } {tile.warps = 1}
  return
}

// The most aligned come first, which leaves no gap: 3 x 1024 bytes, 3 x 128, and 3 x 2 mbarriers.
// CHECK-LABEL: @a_ring
// CHECK-SAME: tile.shared_bytes = 3504 :
// CHECK-NEXT: "tile.ring"() {offset = 3456 :
// CHECK-NEXT: "tile.ring_buffer"(%0) {inner = 0 : i64, offset = 3072 :
// CHECK-NEXT: "tile.ring_buffer"(%0) {inner = 1 : i64, offset = 0 :
func.func @a_ring() {
  %ring = "tile.ring"() {stages = 3} : () -> !tile.ring
  %plain = "tile.ring_buffer"(%ring) {inner = 0} : (!tile.ring) -> memref<32xf32, 3>
  %swizzled = "tile.ring_buffer"(%ring) {inner = 1, panel = 128} : (!tile.ring) -> memref<8x64xf16, 3>
  return
}

// CHECK-LABEL: @all_that_there_is
// CHECK-SAME: tile.shared_bytes = 232448 :
func.func @all_that_there_is() {
  %all = "tile.shared"() : () -> memref<227x1024xi8, 3>
  return
}

// -----

func.func @one_byte_more() {
  // expected-error @below {{the kernel needs too much shared memory}}
  // expected-error-re @below {{it needs {{[0-9]+}} bytes and sm_90a has 232448: 232448 for all (line {{[0-9]+}}), {{[0-9]+}} for more}}
  %all = "tile.shared"() {label = "all"} : () -> memref<227x1024xi8, 3>
  %more = "tile.shared"() {label = "more"} : () -> memref<1xi8, 3>
  return
}
