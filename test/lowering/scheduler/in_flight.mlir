// RUN: tilewright-opt %s --tile-schedule-mma --tile-infer-sync --tile-verify-sync --remarks 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
!matrix = memref<64x64xf16, 3>
!sum = tensor<64x64xf32, "reg[2x1@1, 2x8@0, 8x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]">
!out = memref<?xf32, strided<[1]>, 1>

// FlashAttention-3's order. The second MMA runs under the first one's softmax, so its slot is released after that.
// CHECK-LABEL: @a_release_brings_no_wait_forward
// CHECK:      "tile.wgmma"
// CHECK:      "tile.wgmma"
// CHECK-NEXT: "tile.wait"() {pending = 1
// CHECK-NEXT: "tile.arrive"
// CHECK-NEXT: "tile.release"
// CHECK-NEXT: "tile.exp"
// CHECK-NEXT: "tile.wait"() {pending = 0
// CHECK-NEXT: "tile.arrive"
func.func @a_release_brings_no_wait_forward() {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %all = "tile.ring_buffer"(%ring) : (!tile.ring) -> !matrix
  scf.execute_region no_inline {
    %k = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.release"(%k) : (!tile.slot) -> ()
    %v = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.release"(%v) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %k = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %v = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    %keys = "tile.slot_buffer"(%k, %all) : (!tile.slot, !matrix) -> !matrix
    %values = "tile.slot_buffer"(%v, %all) : (!tile.slot, !matrix) -> !matrix
    %scores = "tile.wgmma"(%keys, %keys) : (!matrix, !matrix) -> !sum
    "tile.release"(%k) : (!tile.slot) -> ()
    %output = "tile.wgmma"(%values, %values) : (!matrix, !matrix) -> !sum
    "tile.release"(%v) : (!tile.slot) -> ()
    %weights = "tile.exp"(%scores) : (!sum) -> !sum
    %both = "tile.add"(%weights, %output) : (!sum, !sum) -> !sum
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @an_independent_mma_starts_early
// CHECK:      "tile.wgmma"
// CHECK-NEXT: "tile.wgmma"
// CHECK-NEXT: "tile.wait"() {pending = 1
// CHECK-NEXT: "tile.exp"
func.func @an_independent_mma_starts_early() {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %first = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !sum
    %weights = "tile.exp"(%first) : (!sum) -> !sum
    // REMARK: :[[#@LINE+1]]:{{[0-9]+}}: remark: applied: dot started early, under an earlier MMA
    %second = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !sum
    %both = "tile.mul"(%weights, %second) : (!sum, !sum) -> !sum
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @but_not_above_a_write_of_its_operand
// CHECK: "tile.exp"
// CHECK: "tile.clear"
// CHECK: "tile.wgmma"
func.func @but_not_above_a_write_of_its_operand() {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %first = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !sum
    %weights = "tile.exp"(%first) : (!sum) -> !sum
    "tile.clear"(%b) : (!matrix) -> ()
    %second = "tile.wgmma"(%b, %b) : (!matrix, !matrix) -> !sum
    %both = "tile.mul"(%weights, %second) : (!sum, !sum) -> !sum
    scf.yield
  } {tile.warps = 4}
  return
}

// Only the branch that reads the accumulator waits for it.
// CHECK-LABEL: @past_branches
// CHECK:      "tile.wgmma"
// CHECK-NOT:  until = "mma"
// CHECK:      "tile.store"
// CHECK:      scf.if
// CHECK-NEXT:   "tile.wait"() {pending = 0
// CHECK-NEXT:   "tile.add"
// CHECK-NOT:  until = "mma"
// CHECK:      scf.yield
// CHECK:      scf.yield
// CHECK-NOT:  until = "mma"
// CHECK:      scf.yield
// CHECK-NEXT: {{^ *}}}
// CHECK-NEXT: "tile.wait"() {pending = 0
func.func @past_branches(%n: i64, %fill: f32, %flag: i1, %out: !out) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %start = "tile.splat"(%fill) : (f32) -> !sum
    %end = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> !sum : i64 {
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !sum) -> !sum
      scf.if %flag {
        "tile.store"(%fill, %out, %i) : (f32, !out, i64) -> ()
      }
      %next = scf.if %flag -> !sum {
        %twice = "tile.add"(%sum, %sum) : (!sum, !sum) -> !sum
        scf.yield %twice : !sum
      } else {
        scf.yield %sum : !sum
      }
      scf.yield %next : !sum
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @not_if_the_registers_are_copied
// CHECK:      "tile.wgmma"
// CHECK-NEXT: "tile.wait"() {pending = 0
// CHECK-NEXT: scf.yield
func.func @not_if_the_registers_are_copied(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !matrix
    %start = "tile.splat"(%fill) : (f32) -> !sum
    %end:2 = scf.for %i = %zero to %n step %one iter_args(%acc = %start, %old = %start) -> (!sum, !sum) : i64 {
      // REMARK: :[[#@LINE+2]]:{{[0-9]+}}: remark: missed: MMA not overlapped with the next iteration's
      // REMARK-NEXT: cause: two values of the accumulator are needed at once
      %sum = "tile.wgmma"(%b, %b, %acc) : (!matrix, !matrix, !sum) -> !sum
      scf.yield %sum, %acc : !sum, !sum
    }
    scf.yield
  } {tile.warps = 4}
  return
}
