// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @depths_differ(%f16: f16) {
  %lhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x16xf16>
  %rhs_tile = "tile.splat"(%f16) : (f16) -> tensor<8x16xf16>
  // expected-error @below {{these shapes cannot be multiplied}}
  // expected-error @below {{cause: the operands are a 16 x 16 float16 tile and an 8 x 16 float16 tile}}
  // expected-error @below {{remedy: pass an M x K and a K x N operand of static extents; .T turns an N x K one}}
  %a = "tile.dot"(%lhs_tile, %rhs_tile) : (tensor<16x16xf16>, tensor<8x16xf16>) -> tensor<16x16xf32>
  return
}

// -----

func.func @types_differ(%f16: f16, %bf16: bf16) {
  %lhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x16xf16>
  %rhs_tile = "tile.splat"(%bf16) : (bf16) -> tensor<16x8xbf16>
  // expected-error @below {{these types cannot be multiplied}}
  // expected-error @below {{cause: the operands are a 16 x 16 float16 tile and a 16 x 8 bfloat16 tile}}
  // expected-error @below {{remedy: convert both to float16, bfloat16, float32, int8 or an FP8 type}}
  %a = "tile.dot"(%lhs_tile, %rhs_tile) : (tensor<16x16xf16>, tensor<16x8xbf16>) -> tensor<16x8xf32>
  return
}

// -----

func.func @too_shallow_for_fp8(%f8e4m3fn: f8E4M3FN) {
  %lhs_tile = "tile.splat"(%f8e4m3fn) : (f8E4M3FN) -> tensor<16x16xf8E4M3FN>
  %rhs_tile = "tile.splat"(%f8e4m3fn) : (f8E4M3FN) -> tensor<16x8xf8E4M3FN>
  // expected-error @below {{no matrix instruction covers this shape}}
  // expected-error @below {{cause: M, N, K are 16, 8, 16, and for float8_e4m3fn must be multiples of 16, 8, 32}}
  // expected-error @below {{remedy: round the tile sizes up; elements outside a tensor load as zero}}
  %a = "tile.dot"(%lhs_tile, %rhs_tile) : (tensor<16x16xf8E4M3FN>, tensor<16x8xf8E4M3FN>) -> tensor<16x8xf32>
  return
}

// -----

func.func @narrow_accumulator(%f16: f16) {
  %lhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x16xf16>
  %rhs_tile = "tile.splat"(%f16) : (f16) -> tensor<16x8xf16>
  %acc = "tile.splat"(%f16) : (f16) -> tensor<16x8xf16>
  // expected-error @below {{the accumulator does not match the dot's result}}
  // expected-error @below {{cause: it is a 16 x 8 float16 tile, and the result is a 16 x 8 float32 tile}}
  // expected-error @below {{remedy: start from tw.zeros((16, 8), tw.float32)}}
  %a = "tile.dot"(%lhs_tile, %rhs_tile, %acc) : (tensor<16x16xf16>, tensor<16x8xf16>, tensor<16x8xf16>) -> tensor<16x8xf32>
  return
}

// -----

func.func @scaled_float16(%f16: f16, %exponent: ui8) {
  %square = "tile.splat"(%f16) : (f16) -> tensor<32x32xf16>
  %rows = "tile.splat"(%exponent) : (ui8) -> tensor<32x1xui8>
  // expected-error @below {{only FP8 operands take block scales}}
  // expected-error @below {{cause: the first is a 32 x 32 float16 tile}}
  // expected-error @below {{remedy: convert both to an FP8 type, or use tw.dot; for FP4, pass packed=tw.float4_e2m1fn}}
  %a = "tile.dot_scaled"(%square, %square, %rows, %rows)
    : (tensor<32x32xf16>, tensor<32x32xf16>, tensor<32x1xui8>, tensor<32x1xui8>) -> tensor<32x32xf32>
  return
}

// -----

func.func @scales_not_turned(%f8: f8E5M2, %exponent: ui8) {
  %square = "tile.splat"(%f8) : (f8E5M2) -> tensor<32x32xf8E5M2>
  %rows = "tile.splat"(%exponent) : (ui8) -> tensor<32x1xui8>
  // expected-error @below {{the scales do not match their operand}}
  // expected-error @below {{cause: they are a 32 x 1 uint8 tile, and M, N, K are 32, 32, 32}}
  // expected-error @below {{remedy: pass a 1 x 32 uint8 tile: one exponent for each 32 elements along K}}
  %a = "tile.dot_scaled"(%square, %square, %rows, %rows)
    : (tensor<32x32xf8E5M2>, tensor<32x32xf8E5M2>, tensor<32x1xui8>, tensor<32x1xui8>) -> tensor<32x32xf32>
  return
}

// -----

func.func @other_shape(%a: ui8) {
  %x = "tile.splat"(%a) : (ui8) -> tensor<32x32xui8>
  // expected-error @+1 {{the two forms of this dot differ}}
  %product = "tile.dot_packed"(%x, %x, %x, %x, %x) : (tensor<32x32xui8>, tensor<32x32xui8>, tensor<32x32xui8>, tensor<32x32xui8>, tensor<32x32xui8>) -> tensor<32x32xf32>
  return
}
