// RUN: tilewright-opt %s --split-input-file --verify-diagnostics --tile-expand-scaled-dots

func.func @no_instruction(%a: ui8) {
  %x = "tile.splat"(%a) : (ui8) -> tensor<32x32xui8>
  %rows = "tile.splat"(%a) : (ui8) -> tensor<32x2xui8>
  %columns = "tile.splat"(%a) : (ui8) -> tensor<2x32xui8>
  // expected-error @+1 {{no instruction here multiplies this FP4}}
  %product = "tile.dot_scaled"(%x, %x, %rows, %columns) : (tensor<32x32xui8>, tensor<32x32xui8>, tensor<32x2xui8>, tensor<2x32xui8>) -> tensor<32x32xf32>
  return
}
