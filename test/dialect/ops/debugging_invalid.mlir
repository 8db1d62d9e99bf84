// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @float_in_hexadecimal(%x: f32) {
  // expected-error @below {{the device cannot format a value as 'x'}}
  // expected-error @below {{cause: the value is a float32 scalar}}
  // expected-error @below {{remedy: use a style such as .3f, 10.2e or g, or none}}
  %a = "tile.field"(%x) {style = "x"} : (f32) -> !tile.field
  return
}

// -----

func.func @named_place() {
  // expected-error @below {{the message is malformed}}
  // expected-error @below {{cause: it has a lone brace, or something between two}}
  // expected-error @below {{remedy: write {} for each field}}
  "tile.print"() {message = "{x}"} : () -> ()
  return
}

// -----

func.func @missing_field() {
  // expected-error @below {{the message cannot show these values}}
  // expected-error @below {{cause: it has 1 places for 0 values}}
  // expected-error @below {{remedy: show at most 24 values at once, each in a place of its own}}
  "tile.print"() {message = "{}"} : () -> ()
  return
}

// -----

func.func @field_shown_twice(%x: f32) {
  %a = "tile.field"(%x) : (f32) -> !tile.field
  // expected-error @below {{a field is not this message's own}}
  // expected-error @below {{remedy: make one tile.field for it, just before}}
  "tile.print"(%a, %a) {message = "{} {}"} : (!tile.field, !tile.field) -> ()
  return
}

// -----

func.func @two_shapes(%x: f32, %ok: i1) {
  %holds = "tile.splat"(%ok) : (i1) -> tensor<4xi1>
  %tile = "tile.splat"(%x) : (f32) -> tensor<8xf32>
  %a = "tile.field"(%tile) : (tensor<8xf32>) -> !tile.field
  // expected-error @below {{the tiles of one message differ in shape}}
  // expected-error @below {{cause: one has shape (4,) and another (8,)}}
  // expected-error @below {{remedy: broadcast them, or show each alone}}
  "tile.assert"(%holds, %a) {message = "{}"} : (tensor<4xi1>, !tile.field) -> ()
  return
}

// -----

func.func @integer_condition(%n: i32) {
  // expected-error @below {{an asserted condition must be bool}}
  // expected-error @below {{cause: it is an int32 scalar}}
  // expected-error @below {{remedy: compare it with zero}}
  "tile.assert"(%n) : (i32) -> ()
  return
}
