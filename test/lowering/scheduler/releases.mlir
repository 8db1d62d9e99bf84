// RUN: tilewright-opt %s --tile-schedule-mma | FileCheck %s
!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

// CHECK-LABEL: @straight_after_the_last_access
// CHECK: "tile.load"
// CHECK-NEXT: "tile.release"
// CHECK-NEXT: "tile.store"
func.func @straight_after_the_last_access(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @never_into_a_loop_or_a_branch
// CHECK: "tile.load"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.release"
func.func @never_into_a_loop_or_a_branch(%x: !tensor, %flag: i1, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !buffer) -> !buffer
    scf.if %flag {
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @an_unused_slot_goes_at_once
// CHECK: "tile.take"
// CHECK-NEXT: "tile.release"
func.func @an_unused_slot_goes_at_once(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @not_above_a_step_for_the_slot
// CHECK: "tile.arrive"
// CHECK-NEXT: "tile.release"
func.func @not_above_a_step_for_the_slot(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @what_was_taken_goes_first
// CHECK: %[[RESULT:.*]] = "tile.put"
// CHECK: %[[OPERAND:.*]] = "tile.take"
// CHECK: "tile.release"(%[[OPERAND]])
// CHECK-NEXT: "tile.release"(%[[RESULT]])
// CHECK-NEXT: "tile.store"
func.func @what_was_taken_goes_first(%x: !tensor, %flag: i1, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !buffer
  scf.execute_region no_inline {
    %result = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    %operand = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %to = "tile.slot_buffer"(%result, %all) : (!tile.slot, !buffer) -> !buffer
    %from = "tile.slot_buffer"(%operand, %all) : (!tile.slot, !buffer) -> !buffer
    scf.if %flag {
      %r = "tile.load"(%from, %fill, %zero) : (!buffer, f32, i64) -> f32
      "tile.clear"(%to) : (!buffer) -> ()
    }
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.release"(%result) : (!tile.slot) -> ()
    "tile.release"(%operand) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}
