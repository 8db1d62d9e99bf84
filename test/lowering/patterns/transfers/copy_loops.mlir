// DEFINE: %{lower} = tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics
// RUN: %{lower} | FileCheck %s --check-prefixes=CHECK,VECTORS --implicit-check-not=st.bulk
// RUN: %{lower} --target sm_100a | FileCheck %s --check-prefixes=CHECK,BULK
!tensor = memref<?x?xf32, strided<[?, 1]>, 1>
!buffer = memref<64x64xf32, 3>

// Several loads are in flight before the first store.
// CHECK-LABEL: llvm.func @a_plain_copy
// CHECK: scf.for
// CHECK-COUNT-4: ld.global.b32
// CHECK: {{st.shared|llvm.store}}
func.func @a_plain_copy(%t: !tensor, %i: i64) attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 1, offset = 0} : () -> !buffer
  "tile.copy"(%t, %buffer, %i, %i) : (!tensor, !buffer, i64, i64) -> ()
  return
}

// CHECK-LABEL: llvm.func @a_plain_store
// CHECK: scf.for
// CHECK: st.global.v4.b32
// CHECK: } else {
// CHECK: scf.for
// CHECK: st.global.b32
func.func @a_plain_store(%t: !tensor {tile.aligned}, %i: i64) attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 1, offset = 0} : () -> !buffer
  "tile.store_buffer"(%buffer, %t, %i, %i) : (!buffer, !tensor, i64, i64) -> ()
  return
}

// CHECK-LABEL: llvm.func @clearing_a_buffer
// VECTORS: scf.for
// VECTORS: llvm.store %{{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<3>
// BULK: nvvm.elect.sync
// BULK: nvvm.st.bulk
// BULK-NOT: llvm.store
func.func @clearing_a_buffer() attributes {tile.warps = 1} {
  %buffer = "tile.shared"() {inner = 1, offset = 0} : () -> !buffer
  "tile.clear"(%buffer) : (!buffer) -> ()
  return
}

// Vectors, and then what is left of each row.
// CHECK-LABEL: llvm.func @clearing_a_tensor
// CHECK: llvm.store %{{.*}} : vector<4xi32>, !llvm.ptr<1>
// CHECK: llvm.store %{{.*}} : i32, !llvm.ptr<1>
func.func @clearing_a_tensor(%t: !tensor {tile.aligned}) attributes {tile.warps = 1} {
  "tile.clear"(%t) : (!tensor) -> ()
  return
}

// -----

!tensor = memref<?x?xf32, strided<[?, 1]>, 1>
!rows = memref<32x?xf32, strided<[?, 1]>, 1>
!points = memref<32x32xf32, strided<[?, 1]>, 1>
!indices = tensor<32xi32, "reg[] lane[32x1@0] warp[]">

func.func @two_gathers(%t: !tensor) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %indices = "tile.arange"() : () -> !indices
  %rows = "tile.gather"(%t, %indices) {axis = 0} : (!tensor, !indices) -> !rows
  %points = "tile.gather"(%rows, %indices) {axis = 1} : (!rows, !indices) -> !points
  %buffer = "tile.shared"() {inner = 1, offset = 0} : () -> memref<32x32xf32, 3>
  // expected-error @below {{this copy gathers on several axes}}
  "tile.copy"(%points, %buffer, %zero, %zero) : (!points, memref<32x32xf32, 3>, i64, i64) -> ()
  return
}
