// RUN: tilewright-opt %s --split-input-file --verify-diagnostics
!wide = memref<?xi64, strided<[1]>, 1>

func.func @wide_counter(%t: !wide, %i: i64) {
  // expected-error @below {{a grid barrier needs integers of 32 bits in global memory}}
  // expected-error @below {{cause: it is given}}
  // expected-error @below {{remedy: pass the kernel an int32 tensor of zeros for it}}
  %a = "tile.grid_barrier"(%i, %t, %i) : (i64, !wide, i64) -> i64
  return
}

// -----

!flags = memref<?xi32, strided<[1]>, 1>

func.func @several_counters(%t: !flags, %x: i32, %i: i64) {
  %all = "tile.splat"(%x) : (i32) -> tensor<4xi32>
  // expected-error @below {{an arrival uses one counter}}
  // expected-error @below {{cause: it is given}}
  // expected-error @below {{remedy: give scalars as its coordinates and its count}}
  %a = "tile.count_arrival"(%all, %t, %i) : (tensor<4xi32>, !flags, i64) -> tensor<4xi32>
  return
}
