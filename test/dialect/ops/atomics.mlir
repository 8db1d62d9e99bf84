// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s
!words = memref<?xi32, strided<[1]>, 1>

// CHECK-LABEL: func.func @on_bits(
func.func @on_bits(%t: !words, %x: i32, %i: i64) {
  // CHECK: "tile.atomic_and"
  %a = "tile.atomic_and"(%x, %t, %i) : (i32, !words, i64) -> i32
  // CHECK: "tile.atomic_or"
  %b = "tile.atomic_or"(%x, %t, %i) : (i32, !words, i64) -> i32
  // CHECK: "tile.atomic_xor"
  %c = "tile.atomic_xor"(%x, %t, %i) : (i32, !words, i64) -> i32
  // CHECK: "tile.atomic_exchange"
  %d = "tile.atomic_exchange"(%x, %t, %i) : (i32, !words, i64) -> i32
  // CHECK: "tile.atomic_cas"
  %e = "tile.atomic_cas"(%d, %x, %t, %i) : (i32, i32, !words, i64) -> i32
  return
}
