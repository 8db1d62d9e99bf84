// RUN: tilewright-opt %s --convert-tile-to-nvgpu --target sm_80 --split-input-file --verify-diagnostics | FileCheck %s
!tensor = memref<?x?xf32, strided<[?, 1]>, 1>
!buffer = memref<8x32xf32, 3>

// No copy is under a condition: one that is out of range reads no element, and so writes zeros.
// CHECK-LABEL: llvm.func @vectors
// CHECK-NOT: scf.if
// CHECK-COUNT-2: nvgpu.device_async_copy %{{.*}}[%{{.*}}], %{{.*}}[%{{.*}}], 4, %{{[0-9]+}} {bypassL1} : memref<4xi32, 1> to memref<4xi32, 3>
// CHECK-NOT: nvgpu.device_async_copy
func.func @vectors(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 1, offset = 0, panel = 128} : () -> !buffer
  "tile.async_copy"(%t, %buffer, %i, %i) {vector = 4} : (!tensor, !buffer, i64, i64) -> ()
  return
}

// Only a copy of 16 bytes can bypass L1.
// CHECK-LABEL: llvm.func @single_elements
// CHECK-COUNT-8: nvgpu.device_async_copy {{.*}}, 1, %{{[0-9]+}} : memref<1xi32, 1> to memref<1xi32, 3>
func.func @single_elements(%t: !tensor, %i: i64) attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 1, offset = 0} : () -> !buffer
  "tile.async_copy"(%t, %buffer, %i, %i) {vector = 1} : (!tensor, !buffer, i64, i64) -> ()
  return
}

// -----

!tensor = memref<?x?xf32, strided<[?, 1]>, 1>

func.func @across_the_buffers_rows(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 0, offset = 0} : () -> memref<8x32xf32, 3>
  // expected-error @below {{these views have no vectors of 4 elements}}
  "tile.async_copy"(%t, %buffer, %i, %i) {vector = 4} : (!tensor, memref<8x32xf32, 3>, i64, i64) -> ()
  return
}
