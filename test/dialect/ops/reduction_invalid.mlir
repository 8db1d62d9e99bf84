// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @negative_axis(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{there is no axis -1}}
  // expected-error @below {{cause: the rank is 1}}
  // expected-error @below {{remedy: name an axis from 0 to 0}}
  %a = "tile.reduce"(%xs) {axis = -1 : i64, kind = "sum"} : (tensor<8xf32>) -> f32
  return
}

// -----

func.func @sum_of_bools(%i1: i1) {
  %ps = "tile.splat"(%i1) : (i1) -> tensor<8xi1>
  // expected-error @below {{tile.cumsum is not defined on bool}}
  // expected-error @below {{cause: the type has no such arithmetic}}
  // expected-error @below {{remedy: convert first, as in x.to(tw.int32)}}
  %a = "tile.cumsum"(%ps) {axis = 0 : i64} : (tensor<8xi1>) -> tensor<8xi1>
  return
}

// -----

func.func @maximum_of_fp8(%f8e5m2: f8E5M2) {
  %xs = "tile.splat"(%f8e5m2) : (f8E5M2) -> tensor<8xf8E5M2>
  // expected-error @below {{tile.reduce is not defined on float8_e5m2}}
  // expected-error @below {{cause: the type has no such arithmetic}}
  // expected-error @below {{remedy: convert first, as in x.to(tw.float32)}}
  %a = "tile.reduce"(%xs) {axis = 0 : i64, kind = "max"} : (tensor<8xf8E5M2>) -> f8E5M2
  return
}

// -----

func.func @warps_without_a_layout(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<256xf32>
  // expected-error @below {{the tile has no layout}}
  // expected-error @below {{remedy: run --tile-assign-layouts first}}
  %a = "tile.warp_reduce"(%xs) {axis = 0 : i64, kind = "sum"} : (tensor<256xf32>) -> tensor<4xf32>
  return
}
