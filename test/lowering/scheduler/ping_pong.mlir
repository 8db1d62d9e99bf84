// RUN: tilewright-opt %s --tile-ping-pong | FileCheck %s
!matrix = memref<128x128xf16, 3>
!sum = tensor<128x128xf32, "reg[2x1@1, 2x8@0, 16x8@1] lane[4x2@1, 8x1@0] warp[8x16@0]">

// CHECK-LABEL: @a_turn_spans_the_mmas
// CHECK:      "tile.wgmma"{{.*}}takes_turn
// CHECK-NEXT: "tile.wgmma"{{.*}}passes_turn
func.func @a_turn_spans_the_mmas(%n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %a = "tile.shared"() : () -> !matrix
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %scores = "tile.wgmma"(%a, %a) : (!matrix, !matrix) -> !sum
      %output = "tile.wgmma"(%a, %a) : (!matrix, !matrix) -> !sum
    } {tile.skewed}
    scf.yield
  } {tile.warps = 8}
  return
}

// CHECK-LABEL: @no_turn_spans_a_barrier
// CHECK-NOT: {{takes|passes}}_turn
func.func @no_turn_spans_a_barrier(%n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %a = "tile.shared"() : () -> !matrix
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %scores = "tile.wgmma"(%a, %a) : (!matrix, !matrix) -> !sum
      "tile.barrier"() {reason = "the buffer is reused", scope = "role"} : () -> ()
      %output = "tile.wgmma"(%a, %a) : (!matrix, !matrix) -> !sum
    } {tile.skewed}
    scf.yield
  } {tile.warps = 8}
  return
}
