// RUN: tilewright-opt %s --tile-schedule-mma --tile-infer-sync --tile-verify-sync \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!matrix = memref<64x64xf16, 3>
!accumulator = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

// Each iteration waits for the MMA before its own, and frees that one's slot. The last is drained after the loop.
// CHECK-LABEL: @one_mma_stays_in_flight
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.wgmma"({{.*}}) {fence}
// CHECK-NEXT: "tile.wait"() {pending = 1
// CHECK-NEXT: "tile.arrive_kept"
// CHECK-NEXT: "tile.keep"
// CHECK: scf.yield
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.wait"() {pending = 0
// CHECK-NEXT: "tile.arrive_kept"
func.func @one_mma_stays_in_flight(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 3} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !matrix
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %start = "tile.splat"(%fill) : (f32) -> !accumulator
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !accumulator : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !accumulator) -> !accumulator
      "tile.release"(%s) : (!tile.slot) -> ()
      scf.yield %sum : !accumulator
    }
    %twice = "tile.add"(%end, %end) : (!accumulator, !accumulator) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @but_not_with_two_stages
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.wgmma"({{.*}}) {fence}
// CHECK-NEXT: "tile.wait"() {pending = 0
// CHECK-NEXT: "tile.arrive"
func.func @but_not_with_two_stages(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !matrix
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %start = "tile.splat"(%fill) : (f32) -> !accumulator
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !accumulator : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !accumulator) -> !accumulator
      "tile.release"(%s) : (!tile.slot) -> ()
      scf.yield %sum : !accumulator
    }
    %twice = "tile.add"(%end, %end) : (!accumulator, !accumulator) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @nor_if_the_loop_reads_the_sum
// CHECK: "tile.barrier"
// CHECK: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.arrive"
// CHECK: "tile.mbarrier_wait"
// CHECK: "tile.wgmma"({{.*}}) {fence}
// CHECK-NEXT: "tile.wait"() {pending = 0
// CHECK-NEXT: "tile.arrive"
func.func @nor_if_the_loop_reads_the_sum(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 3} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !matrix
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %start = "tile.splat"(%fill) : (f32) -> !accumulator
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !accumulator : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !accumulator) -> !accumulator
      "tile.release"(%s) : (!tile.slot) -> ()
      %seen = "tile.add"(%sum, %sum) : (!accumulator, !accumulator) -> !accumulator
      scf.yield %sum : !accumulator
    }
    %twice = "tile.add"(%end, %end) : (!accumulator, !accumulator) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  return
}

// An MMA that only continues another needs no fence and no wait. Each result is awaited only when it is used.
// CHECK-LABEL: @chains
// CHECK: "tile.wgmma"({{.*}}) {fence}
// CHECK-NEXT: "tile.wgmma"({{[^)]*}}) :
// CHECK-NEXT: "tile.wgmma"({{.*}}) {fence}
// CHECK-NEXT: "tile.wait"() {pending = 1
// CHECK-NEXT: "tile.add"
// CHECK-NEXT: "tile.wait"() {pending = 0
func.func @chains() {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %first = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !accumulator
    %second = "tile.wgmma"(%b, %b, %first) : (!matrix, !matrix, !accumulator) -> !accumulator
    %other = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !accumulator
    %p = "tile.add"(%second, %second) : (!accumulator, !accumulator) -> !accumulator
    %q = "tile.add"(%other, %p) : (!accumulator, !accumulator) -> !accumulator
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @an_operand_is_rewritten
// CHECK: "tile.wait"() {{.*}}until = "mma"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.clear"
func.func @an_operand_is_rewritten() {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %product = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !accumulator
    "tile.clear"(%b) : (!matrix) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}
