// RUN: tilewright-opt %s --tile-select-packed-dots --target sm_90a | FileCheck %s --implicit-check-not=tile.dot_
// RUN: tilewright-opt %s --tile-select-packed-dots --target sm_100a | FileCheck %s --check-prefix=NATIVE
!out = memref<?x?xf32, strided<[?, 1]>, 1>

// CHECK-LABEL: @whole_cells
// CHECK: %[[UNPACKED:.*]] = "tile.splat"({{.*}} tensor<128x64xf32>
// CHECK: "tile.store"(%[[UNPACKED]],
// NATIVE-LABEL: @whole_cells
// NATIVE: %[[PRODUCT:.*]] = "tile.dot_scaled"
// NATIVE: "tile.store"(%[[PRODUCT]],
func.func @whole_cells(%out: !out, %i: i64, %byte: ui8, %number: f32) {
  %a = "tile.splat"(%byte) : (ui8) -> tensor<128x64xui8>
  %b = "tile.splat"(%byte) : (ui8) -> tensor<64x64xui8>
  %rows = "tile.splat"(%byte) : (ui8) -> tensor<128x4xui8>
  %columns = "tile.splat"(%byte) : (ui8) -> tensor<4x64xui8>
  %unpacked = "tile.splat"(%number) : (f32) -> tensor<128x64xf32>
  %product = "tile.dot_packed"(%a, %b, %rows, %columns, %unpacked) : (tensor<128x64xui8>, tensor<64x64xui8>, tensor<128x4xui8>, tensor<4x64xui8>, tensor<128x64xf32>) -> tensor<128x64xf32>
  "tile.store"(%product, %out, %i, %i) : (tensor<128x64xf32>, !out, i64, i64) -> ()
  return
}

// NATIVE-LABEL: @half_a_cell_of_scales
// NATIVE-NOT: tile.dot_
func.func @half_a_cell_of_scales(%out: !out, %i: i64, %byte: ui8, %number: f32) {
  %a = "tile.splat"(%byte) : (ui8) -> tensor<128x32xui8>
  %b = "tile.splat"(%byte) : (ui8) -> tensor<32x64xui8>
  %rows = "tile.splat"(%byte) : (ui8) -> tensor<128x2xui8>
  %columns = "tile.splat"(%byte) : (ui8) -> tensor<2x64xui8>
  %unpacked = "tile.splat"(%number) : (f32) -> tensor<128x64xf32>
  %product = "tile.dot_packed"(%a, %b, %rows, %columns, %unpacked) : (tensor<128x32xui8>, tensor<32x64xui8>, tensor<128x2xui8>, tensor<2x64xui8>, tensor<128x64xf32>) -> tensor<128x64xf32>
  "tile.store"(%product, %out, %i, %i) : (tensor<128x64xf32>, !out, i64, i64) -> ()
  return
}
