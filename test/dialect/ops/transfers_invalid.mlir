// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @two_bytes_at_a_time(%t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<64xf16, 3>
  // expected-error @below {{cp.async cannot move 2 bytes}}
  // expected-error @below {{cause: it moves 4, 8 or 16}}
  // expected-error @below {{remedy: choose another vector}}
  "tile.async_copy"(%t, %s, %i) {vector = 1 : i64} : (memref<?xf16, strided<[1]>, 1>, memref<64xf16, 3>, i64) -> ()
  return
}

// -----

func.func @box_that_leaves_a_remainder(%t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<64xf16, 3>
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  // expected-error @below {{the box does not tile the buffer}}
  // expected-error @below {{cause: the buffer has shape (64,), and the box is (48,)}}
  // expected-error @below {{remedy: use extents up to 256 that divide the buffer's}}
  "tile.tma_load"(%t, %s, %landed, %i) {box = array<i64: 48>} : (memref<?xf16, strided<[1]>, 1>, memref<64xf16, 3>, !tile.mbarrier, i64) -> ()
  return
}

// -----

func.func @box_beyond_the_hardware(%t: memref<?xf16, strided<[1]>, 1>, %i: i64) {
  %s = "tile.shared"() : () -> memref<512xf16, 3>
  // expected-error @below {{the box does not tile the buffer}}
  // expected-error @below {{cause: the buffer has shape (512,), and the box is (512,)}}
  // expected-error @below {{remedy: use extents up to 256 that divide the buffer's}}
  "tile.tma_store"(%s, %t, %i) {box = array<i64: 512>} : (memref<512xf16, 3>, memref<?xf16, strided<[1]>, 1>, i64) -> ()
  return
}
