// RUN: tilewright-opt %s --tile-prefetch-indices | FileCheck %s
!table = memref<?xi64, strided<[1]>, 1>
!rows = memref<?x?xf16, strided<[?, 1]>, 1>
!tile = memref<64x64xf16, 3>

// CHECK-LABEL: @a_table_of_pages
// CHECK:      %[[FIRST:.*]] = scf.if
// CHECK-NEXT:   "tile.load"(%arg0,
// CHECK:      scf.for {{.*}} iter_args(%[[ROW:.*]] = %[[FIRST]])
// CHECK:        %[[COUNT:.*]] = "tile.select"
// CHECK:        %[[NEXT:.*]] = "tile.load"(%arg0, %{{.*}}, %[[COUNT]])
// CHECK:        "tile.copy"(%arg1, %{{.*}}, %[[ROW]],
// CHECK:        scf.yield %[[NEXT]]
func.func @a_table_of_pages(%table: !table, %cache: !rows, %n: i64) {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %tiles = "tile.ring_buffer"(%ring) : (!tile.ring) -> !tile
  scf.execute_region no_inline {
    %zero = "tile.constant"() {value = 0} : () -> i64
    %one = "tile.constant"() {value = 1} : () -> i64
    scf.for %i = %zero to %n step %one : i64 {
      %row = "tile.load"(%table, %zero, %i) : (!table, i64, i64) -> i64
      %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %tile = "tile.slot_buffer"(%slot, %tiles) : (!tile.slot, !tile) -> !tile
      "tile.copy"(%cache, %tile, %row, %zero) : (!rows, !tile, i64, i64) -> ()
      "tile.release"(%slot) : (!tile.slot) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  return
}

// CHECK-LABEL: @not_one_that_the_loop_writes
// CHECK-NOT: iter_args
func.func @not_one_that_the_loop_writes(%table: !table, %cache: !rows, %n: i64) {
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  %tiles = "tile.ring_buffer"(%ring) : (!tile.ring) -> !tile
  scf.execute_region no_inline {
    %zero = "tile.constant"() {value = 0} : () -> i64
    %one = "tile.constant"() {value = 1} : () -> i64
    scf.for %i = %zero to %n step %one : i64 {
      %row = "tile.load"(%table, %zero, %i) : (!table, i64, i64) -> i64
      %slot = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
      %tile = "tile.slot_buffer"(%slot, %tiles) : (!tile.slot, !tile) -> !tile
      "tile.copy"(%cache, %tile, %row, %zero) : (!rows, !tile, i64, i64) -> ()
      "tile.release"(%slot) : (!tile.slot) -> ()
      "tile.store"(%i, %table, %row) : (i64, !table, i64) -> ()
    }
    scf.yield
  } {tile.warps = 1}
  return
}
