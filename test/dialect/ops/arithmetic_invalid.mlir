// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @constant_of_text() {
  // expected-error @below {{a constant must be a number}}
  // expected-error @below {{cause: it is "one"}}
  // expected-error @below {{remedy: write, say, 1 : i32}}
  %a = "tile.constant"() {value = "one"} : () -> i32
  return
}

// -----

func.func @different_types(%x: f32, %h: f16) {
  // expected-error @below {{the operands of tile.add differ in type}}
  // expected-error @below {{cause: one is f32 and another f16}}
  // expected-error @below {{remedy: cast, broadcast or convert one to match the other}}
  %a = "tile.add"(%x, %h) : (f32, f16) -> f32
  return
}

// -----

func.func @no_broadcasting(%f32: f32, %y: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{the operands of tile.mul differ in type}}
  // expected-error @below {{cause: one is tensor<8xf32> and another f32}}
  // expected-error @below {{remedy: cast, broadcast or convert one to match the other}}
  %a = "tile.mul"(%xs, %y) : (tensor<8xf32>, f32) -> tensor<8xf32>
  return
}

// -----

func.func @true_division_of_integers(%n: i32) {
  // expected-error @below {{tile.div is not defined on int32}}
  // expected-error @below {{cause: it takes float types}}
  // expected-error @below {{remedy: convert first, as in x.to(tw.float32)}}
  %a = "tile.div"(%n, %n) : (i32, i32) -> i32
  return
}

// -----

func.func @bits_of_floats(%x: f32) {
  // expected-error @below {{tile.and is not defined on float32}}
  // expected-error @below {{cause: it takes bool, int, uint types}}
  // expected-error @below {{remedy: convert first, as in x.to(tw.int32)}}
  %a = "tile.and"(%x, %x) : (f32, f32) -> f32
  return
}

// -----

func.func @arithmetic_on_fp8(%f8e4m3fn: f8E4M3FN) {
  %xs = "tile.splat"(%f8e4m3fn) : (f8E4M3FN) -> tensor<8xf8E4M3FN>
  // expected-error @below {{tile.add is not defined on float8_e4m3fn}}
  // expected-error @below {{cause: FP8 is for storage and for tw.dot}}
  // expected-error @below {{remedy: convert first, as in x.to(tw.float32)}}
  %a = "tile.add"(%xs, %xs) : (tensor<8xf8E4M3FN>, tensor<8xf8E4M3FN>) -> tensor<8xf8E4M3FN>
  return
}

// -----

func.func @scalar_condition_for_tiles(%p: i1, %f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{the condition does not match the values}}
  // expected-error @below {{cause: it is a bool scalar, to choose for an 8-element float32 tile}}
  // expected-error @below {{remedy: pass a bool condition of the same shape}}
  %a = "tile.select"(%p, %xs, %xs) : (i1, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @cast_to_another_shape(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{tile.cast cannot change the shape}}
  // expected-error @below {{cause: it turns an 8-element float32 tile into a 4-element float16 tile}}
  // expected-error @below {{remedy: reshape or broadcast separately}}
  %a = "tile.cast"(%xs) : (tensor<8xf32>) -> tensor<4xf16>
  return
}

// -----

func.func @bitcast_to_another_width(%x: f32) {
  // expected-error @below {{cannot bitcast float32 to int16}}
  // expected-error @below {{cause: one has 32 bits and the other 16}}
  // expected-error @below {{remedy: choose a type of the same width, or convert with .to()}}
  %a = "tile.bitcast"(%x) : (f32) -> i16
  return
}
