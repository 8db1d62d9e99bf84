// RUN: tilewright-opt %s --tile-peel-loops | FileCheck %s
!matrix = memref<128x128xf16, 3>
!sum = tensor<128x128xf32, "reg[2x1@1, 2x8@0, 16x8@1] lane[4x2@1, 8x1@0] warp[8x16@0]">

// CHECK-LABEL: @a_branch_that_only_the_last_iterations_take
// CHECK:      scf.for %{{.*}} to %[[END:.*]] step
// CHECK-NOT:    scf.if
// CHECK:      scf.for %{{.*}} = %[[END]] to %arg0
// CHECK:        scf.if
func.func @a_branch_that_only_the_last_iterations_take(%n: i64, %edge: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %short = "tile.cast"(%edge) : (i64) -> i32
  %a = "tile.shared"() : () -> !matrix
  scf.for %i = %zero to %n step %one : i64 {
    %scores = "tile.wgmma"(%a, %a) : (!matrix, !matrix) -> !sum
    %step = "tile.cast"(%i) : (i64) -> i32
    %is_late = "tile.compare"(%step, %short) {predicate = "ge"} : (i32, i32) -> i1
    %changed = scf.if %is_late -> !sum {
      %twice = "tile.add"(%scores, %scores) : (!sum, !sum) -> !sum
      scf.yield %twice : !sum
    } else {
      scf.yield %scores : !sum
    }
  }
  return
}

// CHECK-LABEL: @not_one_that_is_taken_now_and_then
// CHECK:     scf.for
// CHECK-NOT: scf.for
func.func @not_one_that_is_taken_now_and_then(%n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %a = "tile.shared"() : () -> !matrix
  scf.for %i = %zero to %n step %one : i64 {
    %scores = "tile.wgmma"(%a, %a) : (!matrix, !matrix) -> !sum
    %parity = "tile.and"(%i, %one) : (i64, i64) -> i64
    %is_odd = "tile.compare"(%parity, %zero) {predicate = "gt"} : (i64, i64) -> i1
    %changed = scf.if %is_odd -> !sum {
      %twice = "tile.add"(%scores, %scores) : (!sum, !sum) -> !sum
      scf.yield %twice : !sum
    } else {
      scf.yield %scores : !sum
    }
  }
  return
}
