// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @misspelt_attribute() {
  // expected-error @below {{tile.shared has no attribute 'pannel'}}
  // expected-error @below {{cause: its attributes are: label, offset, inner, panel, pace, per_warp}}
  // expected-error @below {{remedy: correct the name or remove it}}
  %a = "tile.shared"() {pannel = 128 : i64} : () -> memref<8x64xf16, 3>
  return
}

// -----

func.func @text_for_an_integer() {
  // expected-error @below {{attribute 'axis' of tile.block_id has the wrong form}}
  // expected-error @below {{cause: it is "x"}}
  // expected-error @below {{remedy: make it an integer}}
  %a = "tile.block_id"() {axis = "x"} : () -> i64
  return
}

// -----

func.func @integer_beyond_64_bits() {
  // expected-error @below {{attribute 'axis' of tile.block_id has the wrong form}}
  // expected-error @below {{cause: it is 99999999999999999999999 : i128}}
  // expected-error @below {{remedy: make it an integer}}
  %a = "tile.block_id"() {axis = 99999999999999999999999 : i128} : () -> i64
  return
}

// -----

func.func @label_that_is_not_utf8() {
  // expected-error @below {{attribute 'label' of tile.shared has the wrong form}}
  // expected-error @below {{cause: it is "\FF"}}
  // expected-error @below {{remedy: make it a string}}
  %a = "tile.shared"() {label = "\FF"} : () -> memref<8xf16, 3>
  return
}

// -----

func.func @unknown_choice(%x: f32) {
  // expected-error @below {{attribute 'predicate' of tile.compare has the wrong form}}
  // expected-error @below {{cause: it is "less"}}
  // expected-error @below {{remedy: make it "eq" or "ne" or "lt" or "le" or "gt" or "ge"}}
  %a = "tile.compare"(%x, %x) {predicate = "less"} : (f32, f32) -> i1
  return
}

// -----

func.func @narrow_coordinate(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %n: i32) {
  // expected-error @below {{'position' of tile.index has the wrong type}}
  // expected-error @below {{cause: it is an int32 scalar}}
  // expected-error @below {{remedy: pass an int64 scalar}}
  %a = "tile.index"(%t, %n) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, i32) -> memref<?xf16, strided<[1]>, 1>
  return
}

// -----

func.func @result_of_another_kind() {
  // expected-error @below {{the result of tile.shared has the wrong type}}
  // expected-error @below {{cause: it is a 1-D float16 tensor}}
  // expected-error @below {{remedy: pass a shared buffer}}
  %a = "tile.shared"() : () -> memref<?xf16, strided<[1]>, 1>
  return
}

// -----

func.func @result_that_operands_do_not_give(%x: f32) {
  // expected-error @below {{the result of tile.add has the wrong type}}
  // expected-error @below {{cause: it is f16, but the operands give f32}}
  // expected-error @below {{remedy: declare it as f32}}
  %a = "tile.add"(%x, %x) : (f32, f32) -> f16
  return
}

// -----

func.func @missing_attribute() {
  // expected-error @below {{attribute "axis" is expected but not provided}}
  %a = "tile.block_id"() : () -> i64
  return
}

// -----

func.func @missing_operand(%x: f32) {
  // expected-error @below {{op expects exactly 2 operands, but got 1}}
  %a = "tile.add"(%x) : (f32) -> f32
  return
}

// -----

func.func @unknown_op() {
  // expected-error @below {{unregistered operation 'tile.gemm'}}
  "tile.gemm"() : () -> ()
  return
}
