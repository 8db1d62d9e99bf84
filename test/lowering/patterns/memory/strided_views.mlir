// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s
!row = memref<?xf32, strided<[1]>, 1>

// The element at 2 of every third is 24 bytes in.
// CHECK-LABEL: llvm.func @a_step_kernel
// CHECK: st.global.b32 [$1+24]
func.func @a_step(%t: !row, %x: f32) attributes {tile.warps = 1} {
  %two = "tile.constant"() {value = 2} : () -> i64
  %thirds = "tile.step"(%t) {axis = 0, step = 3} : (!row) -> memref<?xf32, strided<[?]>, 1>
  "tile.store"(%x, %thirds, %two) : (f32, memref<?xf32, strided<[?]>, 1>, i64) -> ()
  return
}

// CHECK-LABEL: llvm.func @a_wider_type_kernel
// CHECK: st.global.b64 [$1+16]
func.func @a_wider_type(%t: !row, %x: i64) attributes {tile.warps = 1} {
  %two = "tile.constant"() {value = 2} : () -> i64
  %pairs = "tile.reinterpret"(%t) : (!row) -> memref<?xi64, strided<[1]>, 1>
  "tile.store"(%x, %pairs, %two) : (i64, memref<?xi64, strided<[1]>, 1>, i64) -> ()
  return
}
