// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @dim_past_the_rank(%t: memref<?x?xf16, strided<[?, 1]>, 1>) {
  // expected-error @below {{there is no axis 2}}
  // expected-error @below {{cause: the rank is 2}}
  // expected-error @below {{remedy: name an axis from 0 to 1}}
  %a = "tile.dim"(%t) {axis = 2 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> i64
  return
}

// -----

func.func @index_of_the_last_axis(%t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  // expected-error @below {{indexing leaves no axis}}
  // expected-error @below {{cause: a view has at least one}}
  // expected-error @below {{remedy: read one element with tw.load(t, (i,)) and write one with tw.store(t, (i,), x)}}
  %a = "tile.index"(%t, %i) {axis = 0 : i64} : (memref<?xf16, strided<[1]>, 1>, i64) -> memref<?xf16, strided<[1]>, 1>
  return
}

// -----

func.func @permute_of_too_few_axes(%t: memref<?x?xf16, strided<[?, 1]>, 1>) {
  // expected-error @below {{(0,) is not an order of the axes}}
  // expected-error @below {{cause: the rank is 2}}
  // expected-error @below {{remedy: name every axis once}}
  %a = "tile.permute"(%t) {order = array<i64: 0>} : (memref<?x?xf16, strided<[?, 1]>, 1>) -> memref<?x?xf16, strided<[?, 1]>, 1>
  return
}

// -----

func.func @regroup_to_more_elements() {
  %s = "tile.shared"() : () -> memref<8x8xf16, 3>
  %size = "tile.constant"() {value = 65 : i64} : () -> i64
  // expected-error @below {{cannot reshape this view}}
  // expected-error @below {{cause: an 8 x 8 float16 shared buffer does not give (65,)}}
  // expected-error @below {{remedy: choose a shape with as many elements}}
  %a = "tile.regroup"(%s, %size) : (memref<8x8xf16, 3>, i64) -> memref<65xf16, 3>
  return
}

// -----

func.func @float_indices(%t: memref<?xf16, strided<[1]>, 1>, %f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // expected-error @below {{indices must be an integer tile with one axis, or with those of the view}}
  // expected-error @below {{cause: they are an 8-element float32 tile}}
  // expected-error @below {{remedy: pass one such tile for each axis that is gathered; together they form an outer product}}
  %a = "tile.gather"(%t, %xs) {axis = 0 : i64} : (memref<?xf16, strided<[1]>, 1>, tensor<8xf32>) -> memref<8xf16, strided<[1]>, 1>
  return
}

// -----

func.func @view_of_a_gather(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i32: i32, %i: i64) {
  %ns = "tile.splat"(%i32) : (i32) -> tensor<8xi32>
  %some = "tile.gather"(%t, %ns) {axis = 0 : i64} : (memref<?x?xf16, strided<[?, 1]>, 1>, tensor<8xi32>) -> memref<8x?xf16, strided<[?, 1]>, 1>
  // expected-error @below {{a gathered view can only be accessed or gathered again}}
  // expected-error @below {{cause: tile.index is applied to the result of tile.gather}}
  // expected-error @below {{remedy: take the view first, then gather from it}}
  %a = "tile.index"(%some, %i) {axis = 0 : i64} : (memref<8x?xf16, strided<[?, 1]>, 1>, i64) -> memref<?xf16, strided<[1]>, 1>
  return
}

// -----

func.func @subview_without_extents(%t: memref<?x?xf16, strided<[?, 1]>, 1>, %i: i64) {
  // expected-error @below {{the subview does not match its source}}
  // expected-error @below {{cause: 2 bounds and axes (1,) do not turn memref<?x?xf16, strided<[?, 1]>, 1> into memref<?xf16, strided<[1]>, 1>}}
  // expected-error @below {{remedy: give an origin for every axis of the source, and an extent for every axis kept}}
  %a = "tile.subview"(%t, %i, %i) {axes = array<i64: 1>} : (memref<?x?xf16, strided<[?, 1]>, 1>, i64, i64) -> memref<?xf16, strided<[1]>, 1>
  return
}

// -----

func.func @no_step(%t: memref<?xf16, strided<[1]>, 1>) {
  // expected-error @below {{a view cannot have a step of 0}}
  // expected-error @below {{cause: steps run from 1 to 2147483648, in either direction}}
  // expected-error @below {{remedy: choose one of those}}
  %a = "tile.step"(%t) {axis = 0, step = 0} : (memref<?xf16, strided<[1]>, 1>) -> memref<?xf16, strided<[?]>, 1>
  return
}

// -----

func.func @wider_with_gaps(%t: memref<?xf16, strided<[?]>, 1>) {
  // expected-error @below {{cannot view this tensor as float32}}
  // expected-error @below {{cause: the widths differ, and its last axis is not contiguous}}
  // expected-error @below {{remedy: permute that axis to the end}}
  %a = "tile.reinterpret"(%t) : (memref<?xf16, strided<[?]>, 1>) -> memref<?xf32, strided<[?]>, 1>
  return
}
