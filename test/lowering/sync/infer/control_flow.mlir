// RUN: tilewright-opt %s --tile-infer-sync --tile-verify-sync \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>
!stages = memref<3x64xf32, 3>

// CHECK-LABEL: @the_back_edge
// CHECK: scf.for
// CHECK-NEXT: "tile.barrier"() {reason = "after a load reads
// CHECK-NEXT: "tile.clear"
// CHECK-NEXT: "tile.barrier"() {reason = "after tw.clear writes
func.func @the_back_edge(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %n step %one : i64 {
      "tile.clear"(%b) : (!buffer) -> ()
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @one_trip_has_no_back_edge
// CHECK: "tile.clear"
// CHECK-NEXT: "tile.barrier"
func.func @one_trip_has_no_back_edge(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %one step %one : i64 {
      "tile.clear"(%b) : (!buffer) -> ()
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @each_iteration_has_its_own_element
func.func @each_iteration_has_its_own_element(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %n step %one : i64 {
      "tile.store"(%fill, %b, %i) : (f32, !buffer, i64) -> ()
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @once_before_the_loop
// CHECK: "tile.barrier"
// CHECK-NEXT: scf.for
func.func @once_before_the_loop(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    scf.for %i = %zero to %n step %one : i64 {
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @a_loop_that_may_not_run
// CHECK: "tile.barrier"() {scope = "role"}
// CHECK: "tile.barrier"() {reason
// CHECK-NEXT: "tile.load"
func.func @a_loop_that_may_not_run(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    scf.for %i = %zero to %n step %one : i64 {
      "tile.barrier"() {scope = "role"} : () -> ()
    }
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @a_loop_that_must_run
// CHECK: "tile.barrier"() {scope = "role"}
func.func @a_loop_that_must_run(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %two = "tile.constant"() {value = 2} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    scf.for %i = %zero to %two step %one : i64 {
      "tile.barrier"() {scope = "role"} : () -> ()
    }
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @a_while_loop
// CHECK: scf.while
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.load"
// CHECK: } do {
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.clear"
func.func @a_while_loop(%flag: i1, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.while : () -> () {
      %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
      scf.condition(%flag)
    } do {
      "tile.clear"(%b) : (!buffer) -> ()
      scf.yield
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @a_write_on_one_side
// CHECK: "tile.clear"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.barrier"
func.func @a_write_on_one_side(%flag: i1, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.if %flag {
      "tile.clear"(%b) : (!buffer) -> ()
    }
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// An argument never changes, so no block runs both sides, however often it comes round.
// CHECK-LABEL: @sides_that_exclude_each_other
func.func @sides_that_exclude_each_other(%n: i64, %flag: i1, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %n step %one : i64 {
      scf.if %flag {
        "tile.store"(%fill, %b, %i) : (f32, !buffer, i64) -> ()
      } else {
        %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
      }
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @sides_that_take_turns
// CHECK-COUNT-2: "tile.barrier"
func.func @sides_that_take_turns(%n: i64, %m: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.for %i = %zero to %n step %one : i64 {
      %early = "tile.compare"(%i, %m) {predicate = "lt"} : (i64, i64) -> i1
      scf.if %early {
        "tile.store"(%fill, %b, %i) : (f32, !buffer, i64) -> ()
      } else {
        %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
      }
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// The commit stands outside the test, so that the count is the same on every path. One barrier serves both hazards,
// and nothing is left in flight after the loop, since a copy is started only if its iteration will come.
// CHECK-LABEL: @three_stages
// CHECK: "tile.async_copy"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.commit"
// CHECK: "tile.async_copy"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.commit"
// CHECK: scf.for
// CHECK: "tile.wait"() {pending = 1
// CHECK-NEXT: "tile.barrier"
// CHECK: "tile.async_copy"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.commit"
// CHECK: "tile.load"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.clear"
func.func @three_stages(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %two = "tile.constant"() {value = 2} : () -> i64
  %three = "tile.constant"() {value = 3} : () -> i64
  %width = "tile.constant"() {value = 64} : () -> i64
  scf.execute_region no_inline {
    %stages = "tile.shared"() : () -> !stages
    %has_first = "tile.compare"(%zero, %n) {predicate = "lt"} : (i64, i64) -> i1
    scf.if %has_first {
      %to = "tile.subview"(%stages, %zero, %zero, %width) {axes = array<i64: 1>} : (!stages, i64, i64, i64) -> !buffer
      "tile.async_copy"(%x, %to, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    }
    %has_second = "tile.compare"(%one, %n) {predicate = "lt"} : (i64, i64) -> i1
    scf.if %has_second {
      %to = "tile.subview"(%stages, %one, %zero, %width) {axes = array<i64: 1>} : (!stages, i64, i64, i64) -> !buffer
      "tile.async_copy"(%x, %to, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    }
    scf.for %i = %zero to %n step %one : i64 {
      %ahead = "tile.add"(%i, %two) : (i64, i64) -> i64
      %will_come = "tile.compare"(%ahead, %n) {predicate = "lt"} : (i64, i64) -> i1
      scf.if %will_come {
        %stage = "tile.mod"(%ahead, %three) : (i64, i64) -> i64
        %to = "tile.subview"(%stages, %stage, %zero, %width) {axes = array<i64: 1>} : (!stages, i64, i64, i64) -> !buffer
        "tile.async_copy"(%x, %to, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
      }
      %stage = "tile.mod"(%i, %three) : (i64, i64) -> i64
      %from = "tile.subview"(%stages, %stage, %zero, %width) {axes = array<i64: 1>} : (!stages, i64, i64, i64) -> !buffer
      %r = "tile.load"(%from, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    "tile.clear"(%stages) : (!stages) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @a_slow_path_pays_for_itself
// CHECK: "tile.barrier"() {scope = "block"}
// CHECK: "tile.copy"
// CHECK-NEXT: "tile.proxy_fence"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"
func.func @a_slow_path_pays_for_itself(%x: !tensor, %y: !tensor, %flag: i1) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.if %flag {
      "tile.tma_load"(%x, %b, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    } else {
      "tile.copy"(%x, %b, %zero) : (!tensor, !buffer, i64) -> ()
    } {tile.slow_else = "it is empty"}
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// A fence that comes later, and reaches only a warp, does not excuse the slow path from its own.
// CHECK-LABEL: @a_slow_path_fences_before_its_barrier
// CHECK: "tile.copy"
// CHECK-NEXT: "tile.proxy_fence"() {reason
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role"
// CHECK: "tile.proxy_fence"() {space
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"
func.func @a_slow_path_fences_before_its_barrier(%x: !tensor, %y: !tensor, %flag: i1) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    scf.if %flag {
    } else {
      "tile.copy"(%x, %b, %zero) : (!tensor, !buffer, i64) -> ()
    } {tile.slow_else = "it is empty"}
    "tile.proxy_fence"() {space = "shared"} : () -> ()
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @what_each_tile_has_to_itself_is_unordered
func.func @what_each_tile_has_to_itself_is_unordered(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %is_early = "tile.compare"(%i, %one) {predicate = "le"} : (i64, i64) -> i1
      scf.if %is_early {
        %at = "tile.mul"(%i, %n) : (i64, i64) -> i64
        %row = "tile.splat"(%fill) : (f32) -> tensor<64xf32>
        "tile.store"(%row, %x, %at) : (tensor<64xf32>, !tensor, i64) -> ()
      }
    } {tile.independent}
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @what_stays_in_one_place_is_ordered
// CHECK: "tile.barrier"
func.func @what_stays_in_one_place_is_ordered(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %is_early = "tile.compare"(%i, %one) {predicate = "le"} : (i64, i64) -> i1
      scf.if %is_early {
        %at = "tile.mul"(%n, %n) : (i64, i64) -> i64
        %row = "tile.splat"(%fill) : (f32) -> tensor<64xf32>
        "tile.store"(%row, %x, %at) : (tensor<64xf32>, !tensor, i64) -> ()
      }
    } {tile.independent}
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @other_loops_are_ordered
// CHECK: "tile.barrier"
func.func @other_loops_are_ordered(%x: !tensor, %n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %is_early = "tile.compare"(%i, %one) {predicate = "le"} : (i64, i64) -> i1
      scf.if %is_early {
        %at = "tile.mul"(%i, %n) : (i64, i64) -> i64
        %row = "tile.splat"(%fill) : (f32) -> tensor<64xf32>
        "tile.store"(%row, %x, %at) : (tensor<64xf32>, !tensor, i64) -> ()
      }
    }
    scf.yield
  } {tile.warps = 4}
  return
}
