// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @fourth_axis() {
  // expected-error @below {{there is no axis 3}}
  // expected-error @below {{cause: the rank is 3}}
  // expected-error @below {{remedy: name an axis from 0 to 2}}
  %a = "tile.block_id"() {axis = 3 : i64} : () -> i64
  return
}

// -----

func.func @hint_on_a_float(%x: f32) {
  // expected-error @below {{multiple_of takes an integer and a positive factor that its type can hold}}
  // expected-error @below {{cause: it is given a float32 scalar and 16}}
  // expected-error @below {{remedy: write, say, tw.multiple_of(offset, 16)}}
  %a = "tile.multiple_of"(%x) {factor = 16 : i64} : (f32) -> f32
  return
}

// -----

func.func @factor_beyond_the_type(%n: i8) {
  // expected-error @below {{multiple_of takes an integer and a positive factor that its type can hold}}
  // expected-error @below {{cause: it is given an int8 scalar and 128}}
  // expected-error @below {{remedy: write, say, tw.multiple_of(offset, 16)}}
  %a = "tile.multiple_of"(%n) {factor = 128 : i64} : (i8) -> i8
  return
}

// -----

func.func @factor_of_zero(%n: i64) {
  // expected-error @below {{multiple_of takes an integer and a positive factor that its type can hold}}
  // expected-error @below {{cause: it is given an int64 scalar and 0}}
  // expected-error @below {{remedy: write, say, tw.multiple_of(offset, 16)}}
  %a = "tile.multiple_of"(%n) {factor = 0 : i64} : (i64) -> i64
  return
}
