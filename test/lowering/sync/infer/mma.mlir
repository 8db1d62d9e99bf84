// RUN: tilewright-opt %s --tile-schedule-mma --tile-infer-sync --tile-verify-sync \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!matrix = memref<64x64xf16, 3>
!total = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">

// Each iteration waits for the product before its own, and frees that one's slot. The last is drained after the loop.
// CHECK-LABEL: @one_product_stays_in_flight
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
func.func @one_product_stays_in_flight(%n: i64, %fill: f32) {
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
    %start = "tile.splat"(%fill) : (f32) -> !total
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !total : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !total) -> !total
      "tile.release"(%s) : (!tile.slot) -> ()
      scf.yield %sum : !total
    }
    %twice = "tile.add"(%end, %end) : (!total, !total) -> !total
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
    %start = "tile.splat"(%fill) : (f32) -> !total
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !total : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !total) -> !total
      "tile.release"(%s) : (!tile.slot) -> ()
      scf.yield %sum : !total
    }
    %twice = "tile.add"(%end, %end) : (!total, !total) -> !total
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
    %start = "tile.splat"(%fill) : (f32) -> !total
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !total : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      %b = "tile.slot_buffer"(%s, %all) : (!tile.slot, !matrix) -> !matrix
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !total) -> !total
      "tile.release"(%s) : (!tile.slot) -> ()
      %seen = "tile.add"(%sum, %sum) : (!total, !total) -> !total
      scf.yield %sum : !total
    }
    %twice = "tile.add"(%end, %end) : (!total, !total) -> !total
    scf.yield
  } {tile.warps = 4}
  return
}

// A product that only continues another needs no fence and no wait. Each result is awaited only when it is used.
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
    %first = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !total
    %second = "tile.wgmma"(%b, %b, %first) : (!matrix, !matrix, !total) -> !total
    %other = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !total
    %p = "tile.add"(%second, %second) : (!total, !total) -> !total
    %q = "tile.add"(%other, %p) : (!total, !total) -> !total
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
    %product = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !total
    "tile.clear"(%b) : (!matrix) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}
