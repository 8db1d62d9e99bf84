// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @one_part_for_each_block(
func.func @one_part_for_each_block() attributes {tile.cluster = array<i64: 2, 2, 1>} {
  // CHECK: "tile.cluster_shared"() : () -> memref<4x64xf32, 3>
  %parts = "tile.cluster_shared"() : () -> memref<4x64xf32, 3>
  return
}
