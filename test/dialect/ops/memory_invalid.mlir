// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @buffer_of_unknown_size() {
  // expected-error @below {{a shared buffer needs static, positive extents here}}
  // expected-error @below {{cause: it is a ? x 64 float16 shared buffer}}
  // expected-error @below {{remedy: use constants for its shape and for the ends of its slices}}
  %a = "tile.shared"() : () -> memref<?x64xf16, 3>
  return
}

// -----

func.func @panel_wider_than_a_row() {
  // expected-error @below {{this buffer cannot have panels of 128 bytes}}
  // expected-error @below {{cause: it has 8 rows of 64 bytes}}
  // expected-error @below {{remedy: use 16, 32, 64 or 128 bytes that divide a row, on a multiple of 8 rows, or no panels}}
  %a = "tile.shared"() {panel = 128 : i64} : () -> memref<8x32xf16, 3>
  return
}

// -----

func.func @too_few_coordinates(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %fill: f16, %i: i64) {
  // expected-error @below {{the access does not match the tensor's rank}}
  // expected-error @below {{cause: a 2-D float16 tensor is given 1 coordinates and shape (8, 64)}}
  // expected-error @below {{remedy: give 2 of each, or index the other axes away first, as in t[i]}}
  %a = "tile.load"(%t, %fill, %i) : (memref<?x?xf16, strided<[?, 1]>, 1>, f16, i64) -> tensor<8x64xf16>
  return
}

// -----

func.func @store_does_not_convert(%f32: f32, %t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{tile.store does not convert between element types}}
  // expected-error @below {{cause: it is given an 8-element float32 tile and a 1-D float16 tensor}}
  // expected-error @below {{remedy: convert the value with .to(tw.float16), or use matching types}}
  "tile.store"(%xs, %t, %i) : (tensor<8xf32>, memref<?xf16, strided<[1]>, 1>, i64) -> ()
  return
}

// -----

func.func @fill_of_another_type(%t: memref<?xf16, strided<[1]>, 1>, %fill: f32, %i: i64) {
  // expected-error @below {{tile.load does not convert between element types}}
  // expected-error @below {{cause: it is given a float32 scalar and a 1-D float16 tensor}}
  // expected-error @below {{remedy: convert the value with .to(tw.float16), or use matching types}}
  %a = "tile.load"(%t, %fill, %i) : (memref<?xf16, strided<[1]>, 1>, f32, i64) -> tensor<8xf16>
  return
}

// -----

func.func @axis_gathered_twice(%t: memref<?xf16, strided<[1]>, 1>, %i32: i32, %fill: f16) {
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  %zero = "tile.constant"() {value = 0 : i64} : () -> i64
  // expected-error @below {{an axis is gathered twice}}
  // expected-error @below {{remedy: combine the indices with a load, then gather once}}
  %once = "tile.gather"(%t, %ns) {axis = 0 : i64} : (memref<?xf16, strided<[1]>, 1>, tensor<8xi32>) -> memref<8xf16, strided<[1]>, 1>
  %twice = "tile.gather"(%once, %ns) {axis = 0 : i64} : (memref<8xf16, strided<[1]>, 1>, tensor<8xi32>) -> memref<8xf16, strided<[1]>, 1>
  %a = "tile.load"(%twice, %fill, %zero) : (memref<8xf16, strided<[1]>, 1>, f16, i64) -> tensor<8xf16>
  return
}

// -----

func.func @fewer_elements_than_indices(%t: memref<?xf16, strided<[1]>, 1>, %i32: i32, %fill: f16) {
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  %zero = "tile.constant"() {value = 0 : i64} : () -> i64
  %some = "tile.gather"(%t, %ns) {axis = 0 : i64} : (memref<?xf16, strided<[1]>, 1>, tensor<8xi32>) -> memref<8xf16, strided<[1]>, 1>
  // expected-error @below {{the indices do not match the tile}}
  // expected-error @below {{cause: axis 0 has 8 indices, and the access has shape (4,)}}
  // expected-error @below {{remedy: access all 8 along that axis, from 0}}
  %a = "tile.load"(%some, %fill, %zero) : (memref<8xf16, strided<[1]>, 1>, f16, i64) -> tensor<4xf16>
  return
}

// -----

func.func @largest_half(%x: f16, %t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  // expected-error @below {{there is no atomic maximum or minimum for float16}}
  // expected-error @below {{cause: the hardware compares words of 32 and 64 bits}}
  // expected-error @below {{remedy: keep them in a tensor of a wider type}}
  %a = "tile.atomic_max"(%x, %t, %i) : (f16, memref<?xf16, strided<[1]>, 1>, i64) -> f16
  return
}

// -----

func.func @atomic_bytes(%n: i8, %t: memref<?xi8, strided<[1]>, 1>, %i: i64) {
  // expected-error @below {{there is no atomic add for int8}}
  // expected-error @below {{cause: the hardware adds floats of 16 bits or more, and 32- and 64-bit integers}}
  // expected-error @below {{remedy: accumulate in a tensor of a wider type}}
  %a = "tile.atomic_add"(%n, %t, %i) : (i8, memref<?xi8, strided<[1]>, 1>, i64) -> i8
  return
}

// -----

func.func @accumulated_bytes(%t: memref<?xi8, strided<[1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<16xi8, 3>
  // expected-error @below {{there is no atomic add for int8}}
  // expected-error @below {{cause: the hardware adds floats of 16 bits or more, and 32- and 64-bit integers}}
  // expected-error @below {{remedy: accumulate in a tensor of a wider type}}
  "tile.store_buffer"(%s, %t, %i) {accumulate} : (memref<16xi8, 3>, memref<?xi8, strided<[1]>, 1>, i64) -> ()
  return
}

// -----

func.func @copy_to_a_gathered_buffer(%i32: i32, %t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<64xf16, 3>
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  %some = "tile.gather"(%s, %ns) {axis = 0 : i64} : (memref<64xf16, 3>, tensor<8xi32>) -> memref<8xf16, 3>
  // expected-error @below {{only the global side of a copy can be gathered}}
  // expected-error @below {{remedy: use a load and a store}}
  "tile.copy"(%t, %some, %i) : (memref<?xf16, strided<[1]>, 1>, memref<8xf16, 3>, i64) -> ()
  return
}

// -----

func.func @clear_of_a_gather(%i32: i32) {
  %s = "tile.shared"() : () -> memref<64xf16, 3>
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  %some = "tile.gather"(%s, %ns) {axis = 0 : i64} : (memref<64xf16, 3>, tensor<8xi32>) -> memref<8xf16, 3>
  // expected-error @below {{a gathered view cannot be cleared}}
  // expected-error @below {{remedy: store a tile of zeros to it}}
  "tile.clear"(%some) : (memref<8xf16, 3>) -> ()
  return
}

// -----

func.func @elementwise_copy(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %s = "tile.shared"() : () -> memref<8x8xf16, 3>
  %each = "tile.splat"(%i) : (i64) -> tensor<8x8xi64>
  %g = "tile.gather"(%t, %each) {axis = 0} : (memref<?x?xf16, strided<[?, 1]>, 1>, tensor<8x8xi64>) -> memref<8x?xf16, strided<[?, 1]>, 1>
  // expected-error @below {{a copy cannot gather element-wise}}
  // expected-error @below {{remedy: use a load and a store}}
  "tile.copy"(%g, %s, %zero, %zero) : (memref<8x?xf16, strided<[?, 1]>, 1>, memref<8x8xf16, 3>, i64, i64) -> ()
  return
}
