// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @quadruple(%x: f32) {
  // expected-error @below {{the result of tile.cast has an unsupported type}}
  // expected-error @below {{cause: f128 is not a scalar, a tile, or a memref in space 1 or 3}}
  // expected-error @below {{remedy: make it a scalar or a tile}}
  %a = "tile.cast"(%x) : (f32) -> f128
  return
}

// -----

func.func @tile_of_long_doubles(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: f80 is not one of i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f8E4M3FN, f8E5M2, f16, bf16, f32, f64}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<8xf80>
  return
}

// -----

func.func @six_axes(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: its rank is 6, and ranks run from 1 to 5}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<1x1x1x1x1x1xf32>
  return
}

// -----

func.func @dynamic_tile(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: a tile has static extents and 1 to 262144 elements, and this one's size is ?}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<?xf32>
  return
}

// -----

func.func @huge_tile(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: a tile has static extents and 1 to 262144 elements, and this one's size is 1024 x 1024}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<1024x1024xf32>
  return
}

// -----

func.func @other_memory_space() {
  // expected-error @below {{the result of tile.shared has an unsupported type}}
  // expected-error @below {{cause: memref<8xf32, 5> is not a scalar, a tile, or a memref in space 1 or 3}}
  // expected-error @below {{remedy: make it a shared buffer}}
  %a = "tile.shared"() : () -> memref<8xf32, 5>
  return
}

// -----

func.func @encoding_that_is_no_layout(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: its encoding is not a layout: a layout reads reg[...] lane[...] warp[...]}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<8xf32, "blocked">
  return
}

// -----

func.func @layout_of_another_rank(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: its encoding is not a layout: '32x1@1' is not SIZE or SIZExSTRIDE@AXIS with an axis below 1}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<8xf32, "reg[] lane[32x1@1] warp[]">
  return
}

// -----

func.func @layout_that_misses_elements(%x: f32) {
  // expected-error @below {{the result of tile.splat has an unsupported type}}
  // expected-error @below {{cause: its layout does not cover (64,) once with whole warps}}
  // expected-error @below {{remedy: make it a tile}}
  %a = "tile.splat"(%x) : (f32) -> tensor<64xf32, "reg[] lane[32x1@0] warp[]">
  return
}
