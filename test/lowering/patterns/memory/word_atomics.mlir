// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s
!floats = memref<?xf32, strided<[1]>, 1>

// CHECK-LABEL: llvm.func @floats_are_swapped_as_bits
// CHECK: llvm.atomicrmw xchg {{.*}} syncscope("device") monotonic : !llvm.ptr<1>, i32
// CHECK: llvm.cmpxchg {{.*}} syncscope("device") monotonic monotonic : !llvm.ptr<1>, i32
func.func @floats_are_swapped_as_bits(%t: !floats, %x: f32, %i: i64) attributes {tile.warps = 1} {
  %a = "tile.atomic_exchange"(%x, %t, %i) : (f32, !floats, i64) -> f32
  %b = "tile.atomic_cas"(%a, %x, %t, %i) : (f32, f32, !floats, i64) -> f32
  return
}
