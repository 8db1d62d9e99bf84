// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @splat_of_another_type(%x: f32) {
  // expected-error @below {{tile.splat does not convert between element types}}
  // expected-error @below {{cause: it is given a float32 scalar and an 8-element float16 tile}}
  // expected-error @below {{remedy: convert the value with .to(tw.float16), or use matching types}}
  %a = "tile.splat"(%x) : (f32) -> tensor<8xf16>
  return
}

// -----

func.func @arange_of_floats() {
  // expected-error @below {{arange gives integers along one axis}}
  // expected-error @below {{cause: the result is an 8-element float32 tile}}
  // expected-error @below {{remedy: make a one-dimensional integer tile, then reshape or cast it}}
  %a = "tile.arange"() : () -> tensor<8xf32>
  return
}

// -----

func.func @arange_of_two_axes() {
  // expected-error @below {{arange gives integers along one axis}}
  // expected-error @below {{cause: the result is a 2 x 4 int32 tile}}
  // expected-error @below {{remedy: make a one-dimensional integer tile, then reshape or cast it}}
  %a = "tile.arange"() : () -> tensor<2x4xi32>
  return
}

// -----

func.func @broadcast_of_a_long_axis(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<2x8xf32>
  // expected-error @below {{cannot broadcast this tile}}
  // expected-error @below {{cause: shape (2, 8) does not give (4, 8)}}
  // expected-error @below {{remedy: keep the rank, and widen only axes of extent 1}}
  %a = "tile.broadcast"(%xs) : (tensor<2x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @broadcast_to_another_rank(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{cannot broadcast this tile}}
  // expected-error @below {{cause: shape (8,) does not give (4, 8)}}
  // expected-error @below {{remedy: keep the rank, and widen only axes of extent 1}}
  %a = "tile.broadcast"(%xs) : (tensor<8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @reshape_to_fewer_elements(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<4x8xf32>
  // expected-error @below {{cannot reshape this tile}}
  // expected-error @below {{cause: shape (4, 8) does not give (31,)}}
  // expected-error @below {{remedy: choose a shape with as many elements}}
  %a = "tile.reshape"(%xs) : (tensor<4x8xf32>) -> tensor<31xf32>
  return
}

// -----

func.func @axis_named_twice(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<4x8xf32>
  // expected-error @below {{(0, 0) is not an order of the axes}}
  // expected-error @below {{cause: the rank is 2}}
  // expected-error @below {{remedy: name every axis once}}
  %a = "tile.transpose"(%xs) {order = array<i64: 0, 0>} : (tensor<4x8xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @extract_past_the_end(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{cannot extract this tile}}
  // expected-error @below {{cause: shape (8,) does not give (4,)}}
  // expected-error @below {{remedy: give a start and a non-zero step for every axis, and stay inside the tile}}
  %a = "tile.extract"(%xs) {starts = array<i64: 2>, steps = array<i64: 2>} : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @extract_with_no_step(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{cannot extract this tile}}
  // expected-error @below {{cause: shape (8,) does not give (4,)}}
  // expected-error @below {{remedy: give a start and a non-zero step for every axis, and stay inside the tile}}
  %a = "tile.extract"(%xs) {starts = array<i64: 0>, steps = array<i64: 0>} : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @concat_of_unequal_rows(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<4x8xf32>
  %ys = "tile.splat"(%f32) : (f32) -> tensor<4x6xf32>
  // expected-error @below {{cannot join these tiles along axis 0}}
  // expected-error @below {{cause: their shapes are (4, 8) and (4, 6)}}
  // expected-error @below {{remedy: make every other extent equal}}
  %a = "tile.concat"(%xs, %ys) {axis = 0 : i64} : (tensor<4x8xf32>, tensor<4x6xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @part_of_the_next_warp(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">
  // expected-error @below {{the part is not held by one warp}}
  // expected-error @below {{cause: tensor<32xf32, "reg[] lane[32x1@0] warp[]"> at (64,) is no run of the registers of tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">}}
  // expected-error @below {{remedy: give the result the source's lanes, and only registers that the source has}}
  %b = "tile.warp_part"(%xs) {starts = array<i64: 64>} : (tensor<256xf32, "reg[2x32@0] lane[32x1@0] warp[4x64@0]">) -> tensor<32xf32, "reg[] lane[32x1@0] warp[]">
  return
}
