// RUN: tilewright-opt %s --split-input-file --verify-diagnostics
!halves = memref<?xi16, strided<[1]>, 1>

func.func @narrow(%t: !halves, %x: i16, %i: i64) {
  // expected-error @below {{an atomic exchange cannot update int16}}
  // expected-error @below {{cause: the hardware has it for words of 32 and 64 bits}}
  // expected-error @below {{remedy: keep the values in a tensor of a wider type}}
  %a = "tile.atomic_exchange"(%x, %t, %i) : (i16, !halves, i64) -> i16
  return
}

// -----

!floats = memref<?xf32, strided<[1]>, 1>

func.func @bits_of_floats(%t: !floats, %x: f32, %i: i64) {
  // expected-error @below {{an atomic xor needs integers}}
  // expected-error @below {{cause: the tensor holds float32}}
  // expected-error @below {{remedy: keep the bits in a tensor of int32}}
  %a = "tile.atomic_xor"(%x, %t, %i) : (f32, !floats, i64) -> f32
  return
}

// -----

!floats = memref<?xf32, strided<[1]>, 1>

func.func @expects_another_type(%t: !floats, %x: f32, %i: i64) {
  // expected-error @below {{the expected and the new value differ in type}}
  // expected-error @below {{cause: they are}}
  // expected-error @below {{remedy: give both one shape, and the tensor's type}}
  %a = "tile.atomic_cas"(%i, %x, %t, %i) : (i64, f32, !floats, i64) -> f32
  return
}
