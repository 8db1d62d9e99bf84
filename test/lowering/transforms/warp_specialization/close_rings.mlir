// RUN: tilewright-opt %s --tile-close-rings | FileCheck %s

// CHECK-LABEL: @alike
// CHECK: "tile.ring"() {stages = 2 : i64}
func.func @alike(%n: i64, %m: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  return
}

// CHECK-LABEL: @unlike
// CHECK: "tile.ring"() {closable, stages = 2 : i64}
func.func @unlike(%n: i64, %m: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %m step %one : i64 {
      %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
      "tile.release"(%s) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  return
}
