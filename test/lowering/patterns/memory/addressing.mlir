// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!matrix = memref<?x?xf32, strided<[?, 1]>, 1>
!row = memref<?xf32, strided<[1]>, 1>

// A tensor arrives as its address, its extents and its strides.
// CHECK-LABEL: llvm.func @an_extent_kernel(%arg0: !llvm.ptr<1>, %arg1: i64, %arg2: i64, %arg3: i64, %arg4: i64)
// CHECK: llvm.xor %arg2,
func.func @an_extent(%t: !matrix) attributes {tile.warps = 1} {
  %columns = "tile.dim"(%t) {axis = 1} : (!matrix) -> i64
  %a = "tile.not"(%columns) : (i64) -> i64
  return
}

// Offsets are 64 bits wide, and an access is checked against the view's own size.
// CHECK-LABEL: llvm.func @a_subview
// CHECK-DAG: llvm.mul %{{.*}} : i64
// CHECK-DAG: llvm.icmp "ult" %arg8, %arg7 : i64
// CHECK: st.global.b32
func.func @a_subview(%t: !matrix, %x: f32, %top: i64, %size: i64, %i: i64) attributes {tile.warps = 1} {
  %row = "tile.subview"(%t, %top, %top, %size) {axes = array<i64: 1>} : (!matrix, i64, i64, i64) -> !row
  "tile.store"(%x, %row, %i) : (f32, !row, i64) -> ()
  return
}

// Only where no strides describe a reshaped view is a position divided back into its tensor's coordinates.
// CHECK-LABEL: llvm.func @a_regrouped_view
// CHECK: scf.if
// CHECK-NOT: llvm.udiv
// CHECK: st.global.b32
// CHECK: } else {
// CHECK: llvm.udiv
// CHECK: st.global.b32
func.func @a_regrouped_view(%t: !matrix, %x: f32, %size: i64, %i: i64) attributes {tile.warps = 1} {
  %flat = "tile.regroup"(%t, %size) : (!matrix, i64) -> memref<?xf32, strided<[?]>, 1>
  %dense = "tile.has_strides"(%flat) : (memref<?xf32, strided<[?]>, 1>) -> i1
  "tile.store"(%x, %flat, %i) : (f32, memref<?xf32, strided<[?]>, 1>, i64) -> ()
  return
}

// CHECK-LABEL: gpu.module @a_buffer
// CHECK: llvm.mlir.global external @[[SHARED:[a-z_]+]]() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>
// CHECK: %[[START:.*]] = llvm.mlir.addressof @[[SHARED]]
// CHECK: st.shared.b32 [$1+2056]{{.*}} %[[START]],
func.func @a_buffer(%x: f32) attributes {tile.warps = 1} {
  %two = "tile.constant"() {value = 2} : () -> i64
  %buffer = "tile.shared"() {inner = 0, offset = 2048} : () -> memref<4xf32, 3>
  "tile.store"(%x, %buffer, %two) : (f32, memref<4xf32, 3>, i64) -> ()
  return
}

// -----

func.func @not_allocated() attributes {tile.warps = 1} {
  // expected-error @below {{this buffer has no place in shared memory}}
  %buffer = "tile.shared"() {inner = 0} : () -> memref<4xf32, 3>
  return
}
