// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @no_result(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{tile.sort has no result}}
  "tile.sort"(%ns) {axis = 0 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 0, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>) -> ()
  return
}

// -----

func.func @too_few_tiles(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{tile.sort takes a tile for each result, all of one shape}}
  %r:2 = "tile.sort"(%ns) {axis = 0 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>) -> (tensor<256xui32>, tensor<256xui32>)
  return
}

// -----

func.func @longer_result(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{a result of tile.sort has the wrong shape}}
  %r = "tile.sort"(%ns) {axis = 0 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>) -> (tensor<300xui32>)
  return
}

// -----

func.func @float_keys(%n: ui32, %f: f32) {
  %fs = "tile.splat"(%f) : (f32) -> tensor<256xf32>
  // expected-error @below {{tile.sort takes a tile of unsigned integers for each result}}
  %r = "tile.sort"(%fs) {axis = 0 : i64,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xf32>) -> (tensor<256xf32>)
  return
}

// -----

func.func @no_combiner(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{there is no combiner @first}}
  %r = "tile.reduce_with"(%ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>) -> (ui32)
  return
}

// -----

func.func @another_type(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{the combiner has the wrong type}}
  %r = "tile.reduce_with"(%ns) {axis = 0 : i64, combiner = @pair,
    operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>) -> (ui32)
  return
}

func.func private @pair(%a: ui32, %x: f32, %b: ui32, %y: f32) -> (ui32, f32) attributes {tile.combiner} {
  %sum = "tile.add"(%a, %b) : (ui32, ui32) -> ui32
  return %sum, %y : ui32, f32
}

// -----

func.func @totals_for_a_reduction(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{tile.reduce_with has too many tiles}}
  %r = "tile.reduce_with"(%ns, %ns) {axis = 0 : i64, combiner = @first,
    operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>,
    resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<256xui32>, tensor<256xui32>) -> (ui32)
  return
}

func.func private @first(%a: ui32, %b: ui32) -> ui32 attributes {tile.combiner} {
  return %a : ui32
}

// -----

func.func private @placed(%a: i64, %b: i64) -> i64 attributes {tile.combiner} {
  // expected-error @below {{a combiner may only compute on scalars}}
  %block = "tile.block_id"() {axis = 0 : i64} : () -> i64
  return %block : i64
}

// -----

func.func @no_layout(%n: ui32, %f: f32) {
  %ns = "tile.splat"(%n) : (ui32) -> tensor<256xui32>
  // expected-error @below {{a relabelled tile keeps its registers}}
  %r = "tile.relabel"(%ns) : (tensor<256xui32>) -> tensor<256xui32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  return
}
