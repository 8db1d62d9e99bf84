// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s
!flags = memref<?xi32, strided<[1]>, 1>

// CHECK-LABEL: func.func @through_flags(
func.func @through_flags(%t: !flags, %x: i32, %i: i64) {
  // CHECK: "tile.await"({{.*}}) {acquire}
  %a = "tile.await"(%t, %x, %i) {acquire} : (!flags, i32, i64) -> tensor<32xi32>
  // CHECK: "tile.count_arrival"({{.*}}) {release}
  %b = "tile.count_arrival"(%x, %t, %i) {release} : (i32, !flags, i64) -> i32
  // CHECK: "tile.grid_barrier"
  %c = "tile.grid_barrier"(%x, %t, %i) : (i32, !flags, i64) -> i32
  return
}
