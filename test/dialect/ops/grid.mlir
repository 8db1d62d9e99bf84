// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @positions(
func.func @positions() {
  // CHECK: "tile.block_id"() {axis = 0 : i64} : () -> i64
  %a = "tile.block_id"() {axis = 0 : i64} : () -> i64
  // CHECK: "tile.num_blocks"() {axis = 2 : i64} : () -> i64
  %b = "tile.num_blocks"() {axis = 2 : i64} : () -> i64
  // CHECK: "tile.cluster_rank"() : () -> i64
  %c = "tile.cluster_rank"() : () -> i64
  // CHECK: "tile.cluster_id"() : () -> i64
  %d = "tile.cluster_id"() : () -> i64
  // CHECK: "tile.num_clusters"() : () -> i64
  %e = "tile.num_clusters"() : () -> i64
  // CHECK: "tile.warp_id"() : () -> i64
  %f = "tile.warp_id"() : () -> i64
  return
}

// CHECK-LABEL: func.func @hint(
func.func @hint(%n: i64) {
  // CHECK: "tile.multiple_of"({{.*}}) {factor = 16 : i64} : (i64) -> i64
  %a = "tile.multiple_of"(%n) {factor = 16 : i64} : (i64) -> i64
  return
}
