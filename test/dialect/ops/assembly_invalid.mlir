// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @too_few_constraints(%n: ui32, %f: f32) {
  // expected-error @below {{the constraints do not match the operands}}
  %r = "tile.inline_ptx"(%n) {text = "not.b32 $0, $1;", constraints = "=r",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui32)
  return
}

// -----

func.func @narrow_register(%n: ui32, %f: f32) {
  // expected-error @below {{the constraint 'h' does not fit}}
  %r = "tile.inline_ptx"(%n) {text = "not.b32 $0, $1;", constraints = "=r,h",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui32)
  return
}

// -----

func.func @tile_from_a_scalar(%n: ui32, %f: f32) {
  // expected-error @below {{inline PTX takes and gives values of one shape}}
  %r = "tile.inline_ptx"(%n) {text = "not.b32 $0, $1;", constraints = "=r,r",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (tensor<256xui32>)
  return
}

// -----

func.func @odd_pack(%n: ui32, %f: f32) {
  // expected-error @below {{cannot pack 3 elements}}
  %r = "tile.inline_ptx"(%n) {text = "not.b32 $0, $1;", constraints = "=r,r", pack = 3 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui32)
  return
}

// -----

func.func @an_effect(%n: ui32, %f: f32) {
  // expected-error @below {{this inline PTX cannot be used}}
  %r = "tile.inline_ptx"(%n) {text = "exit;", constraints = "=r,r",
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (ui32) -> (ui32)
  return
}
