// RUN: tilewright-opt %s --check-hints --tile-check-promises --tile-canonicalize | FileCheck %s
// RUN: tilewright-opt %s --tile-check-promises --tile-canonicalize | FileCheck %s --check-prefix=FAST
// RUN: tilewright-opt %s --check-hints --tile-to-nvgpu | FileCheck %s --check-prefix=TRAP

// CHECK: "tile.check_multiple"(%arg0) {factor = 16 : i64}
// FAST-NOT: multiple
// TRAP: llvm.intr.trap
func.func @unused(%n: i64) {
  %a = "tile.multiple_of"(%n) {factor = 16} : (i64) -> i64
  return
}

// FAST-LABEL: @by_hand
func.func @by_hand(%n: i64) {
  "tile.check_multiple"(%n) {factor = 4} : (i64) -> ()
  return
}
