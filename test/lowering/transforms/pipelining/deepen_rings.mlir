// RUN: tilewright-opt %s --tile-assign-swizzles --tile-deepen-rings --remarks 2>&1 | FileCheck %s

// CHECK: remark: applied: pipeline deepened to 7 stages, in idle memory
// CHECK-LABEL: @alone_on_its_sm
// CHECK: "tile.ring"() {elastic = 8 : i64, stages = 7
func.func @alone_on_its_sm() {
  %ring = "tile.ring"() {stages = 4, elastic = 8} : () -> !tile.ring
  %slots = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<256x64xf16, 3>
  return
}

// A fourth stage would leave room for one block, not two.
// CHECK-LABEL: @two_blocks_still_fit
// CHECK: "tile.ring"() {elastic = 8 : i64, stages = 3
func.func @two_blocks_still_fit() {
  %ring = "tile.ring"() {stages = 3, elastic = 8} : () -> !tile.ring
  %slots = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<256x64xf16, 3>
  return
}

// CHECK-LABEL: @up_to_its_limit
// CHECK: "tile.ring"() {elastic = 5 : i64, stages = 5
func.func @up_to_its_limit() {
  %ring = "tile.ring"() {stages = 4, elastic = 5} : () -> !tile.ring
  %slots = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<256x64xf16, 3>
  return
}

// CHECK-LABEL: @the_authors_own
// CHECK: "tile.ring"() {stages = 4
func.func @the_authors_own() {
  %ring = "tile.ring"() {stages = 4} : () -> !tile.ring
  %slots = "tile.ring_buffer"(%ring) : (!tile.ring) -> memref<256x64xf16, 3>
  return
}
