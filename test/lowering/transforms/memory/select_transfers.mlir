// DEFINE: %{select} = tilewright-opt %s --tile-assign-layouts --tile-split-roles --tile-assign-swizzles --tile-select-transfers --split-input-file --verify-diagnostics
// RUN: %{select} | FileCheck %s --check-prefixes=CHECK,TMA
// RUN: %{select} --target sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE --implicit-check-not='{{tile.(tma|bulk)_}}'
!tensor = memref<?x?xf16, strided<[?, 1]>, 1>
!buffer = memref<32x128xf16, 3>

// A box is one panel of the swizzle wide. Only whether the launch could make a map is left to test.
// CHECK-LABEL: @an_aligned_copy
// TMA: "tile.tma_usable"(%arg0)
// TMA: scf.if
// TMA-NEXT: "tile.tma_load"(%arg0, {{.*}} {box = array<i64: 32, 64>}
// TMA-NEXT: } else {
// TMA-NEXT: "tile.copy"(%arg0,
// TMA-NEXT: } {tile.slow_else = "'arg0': it is empty or beyond TMA's limits"}
// AMPERE-NOT: scf.if
// AMPERE: "tile.async_copy"(%arg0, {{.*}} {vector = 8 : i64}
func.func @an_aligned_copy(%t: !tensor {tile.aligned}, %row: i64, %n: i64) {
  %column = "tile.multiple_of"(%n) {factor = 8} : (i64) -> i64
  %buffer = "tile.shared"() : () -> !buffer
  "tile.copy"(%t, %buffer, %row, %column) : (!tensor, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: @an_inner_offset_that_may_be_unaligned
// CHECK: scf.if
// TMA-NEXT: "tile.tma_load"
// AMPERE-NEXT: "tile.async_copy"
// CHECK: "tile.copy"
// CHECK: tile.slow_else = "{{.*}}the tile does not start on a multiple of 16 bytes
func.func @an_inner_offset_that_may_be_unaligned(%t: !tensor {tile.aligned}, %i: i64) {
  %buffer = "tile.shared"() : () -> !buffer
  "tile.copy"(%t, %buffer, %i, %i) : (!tensor, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: @an_unaligned_tensor
// CHECK-NOT: scf.if
// CHECK: "tile.copy"({{.*}} {detour = "the address or a stride of 'arg0' is not a multiple of 16 bytes"}
func.func @an_unaligned_tensor(%t: !tensor, %i: i64) {
  %buffer = "tile.shared"() : () -> !buffer
  "tile.copy"(%t, %buffer, %i, %i) : (!tensor, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_reshaped_view
// CHECK-NOT: tile.tma_load
// CHECK: "tile.has_strides"({{.*}}) {aligned}
// CHECK: "tile.async_copy"({{.*}} {vector = 8 : i64}
// CHECK: tile.slow_else = "'arg0': no aligned strides describe its reshaped view"
func.func @a_reshaped_view(%t: !tensor {tile.aligned}, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %square = "tile.regroup"(%t, %n, %n) : (!tensor, i64, i64) -> memref<?x?xf16, strided<[?, ?]>, 1>
  %buffer = "tile.shared"() : () -> !buffer
  "tile.copy"(%square, %buffer, %n, %zero) : (memref<?x?xf16, strided<[?, ?]>, 1>, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: @gathered_rows
// CHECK-NOT: tile.tma_load
// CHECK: "tile.async_copy"({{.*}} {vector = 8 : i64}
func.func @gathered_rows(%t: !tensor {tile.aligned}) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %indices = "tile.arange"() : () -> tensor<32xi32>
  %rows = "tile.gather"(%t, %indices) {axis = 0} : (!tensor, tensor<32xi32>) -> memref<32x?xf16, strided<[?, 1]>, 1>
  %buffer = "tile.shared"() : () -> !buffer
  "tile.copy"(%rows, %buffer, %zero, %zero) : (memref<32x?xf16, strided<[?, 1]>, 1>, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: @a_store
// TMA: scf.if
// TMA-NEXT: "tile.tma_store"({{.*}} {box = array<i64: 32, 64>}
// CHECK: "tile.store_buffer"
// TMA-NEXT: tile.slow_else = "{{.*}}a coordinate is negative, or the tile crosses the end of a row that is no multiple of 16 bytes"
func.func @a_store(%t: !tensor {tile.aligned}, %i: i64) {
  %buffer = "tile.shared"() : () -> !buffer
  "tile.store_buffer"(%buffer, %t, %i, %i) : (!buffer, !tensor, i64, i64) -> ()
  return
}

// A box has 256 elements a side at most, but a plain bulk copy has no such limit.
// CHECK-LABEL: @a_long_row
// TMA: "tile.bulk_load"
// TMA: tile.slow_else = "{{.*}}the row crosses the view's edge"
// TMA: "tile.bulk_store"
func.func @a_long_row(%x: memref<?xf32, strided<[1]>, 1> {tile.aligned}, %n: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %row = "tile.shared"() : () -> memref<1024xf32, 3>
  "tile.copy"(%x, %row, %zero) : (memref<?xf32, strided<[1]>, 1>, memref<1024xf32, 3>, i64) -> ()
  "tile.store_buffer"(%row, %x, %n) : (memref<1024xf32, 3>, memref<?xf32, strided<[1]>, 1>, i64) -> ()
  return
}
