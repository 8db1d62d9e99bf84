// DEFINE: %{expand} = tilewright-opt %s --tile-assign-layouts --tile-split-roles --tile-select-tensor-mma --tile-expand-scaled-dots
// RUN: %{expand} --target sm_90a | FileCheck %s --implicit-check-not=tile.dot_scaled
// RUN: %{expand} --target sm_100a | FileCheck %s --check-prefix=NATIVE --implicit-check-not=tile.dot
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!square = memref<128x128xf8E4M3FN, 3>
!accumulator = tensor<128x128xf32>

// CHECK-LABEL: @one_dot_for_each_block
// CHECK:      %[[FIRST:.*]] = "tile.dot"({{.*}}) : (memref<128x32xf8E4M3FN, 3>, memref<32x128xf8E4M3FN, 3>)
// CHECK-NEXT: %[[SUM:.*]] = "tile.mul"(%[[FIRST]],
// CHECK:      %[[SECOND:.*]] = "tile.dot"
// CHECK-NEXT: "tile.fma"(%[[SECOND]], %{{.*}}, %[[SUM]])
// CHECK-COUNT-2: "tile.fma"
// NATIVE-COUNT-2: "tile.tmem_store"({{.*}} memref<128x4xui8, 6>)
// NATIVE: "tile.scaled_tensor_mma"
func.func @one_dot_for_each_block(%out: !out, %i: i64, %exponent: ui8) {
  %s = "tile.shared"() : () -> !square
  %rows = "tile.splat"(%exponent) : (ui8) -> tensor<128x4xui8>
  %columns = "tile.splat"(%exponent) : (ui8) -> tensor<4x128xui8>
  %accumulator = "tile.dot_scaled"(%s, %s, %rows, %columns) : (!square, !square, tensor<128x4xui8>, tensor<4x128xui8>) -> !accumulator
  "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}
