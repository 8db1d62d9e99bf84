// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
// RUN: tilewright-opt %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics --remarks 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=REMARK
!vector = memref<?xf32, strided<[1]>, 1>
!fixed = memref<128xf32, strided<[1]>, 1>
!four = tensor<128xf32, "reg[4x1@0] lane[32x4@0] warp[]">

// CHECK-LABEL: llvm.func @inside_and_aligned
// CHECK-NOT: {{scf.if|inline_asm}}
// CHECK: llvm.load %{{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// CHECK: llvm.store %{{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<1>
func.func @inside_and_aligned(%t: !fixed {tile.aligned}, %fill: f32) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %tile = "tile.load"(%t, %fill, %zero) : (!fixed, f32, i64) -> !four
  "tile.store"(%tile, %t, %zero) : (!four, !fixed, i64) -> ()
  return
}

// In the interior no load has a predicate. At an edge both start before any branch, and the vector that the end cuts
// then moves as a half and a quarter.
// CHECK-LABEL: llvm.func @a_ragged_end
// CHECK: scf.if
// CHECK-COUNT-2: llvm.load %{{.*}} -> vector<4xi32>
// CHECK: } else {
// CHECK-NOT: scf.if
// CHECK: "@$4 ld.global.v4.b32
// CHECK-NOT: scf.if
// CHECK: "@$4 ld.global.v4.b32
// CHECK: scf.if
// CHECK: "@$2 ld.global.v2.b32
// CHECK: "@$1 ld.global.b32
// CHECK: "@$2 ld.global.v2.b32
// CHECK: "@$1 ld.global.b32
// CHECK-NOT: ld.global
// CHECK-COUNT-2: "@$0 red.relaxed.gpu.global.add.v4.f32
// CHECK: scf.if
// CHECK: "@$0 red.relaxed.gpu.global.add.v2.f32
// CHECK: "@$0 red.relaxed.gpu.global.add.f32
func.func @a_ragged_end(%s: !vector {tile.aligned}, %t: !vector {tile.aligned}, %fill: f32) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %a = "tile.load"(%s, %fill, %zero) : (!vector, f32, i64) -> !four
  %b = "tile.load"(%t, %fill, %zero) : (!vector, f32, i64) -> !four
  %old = "tile.atomic_add"(%a, %t, %zero) : (!four, !vector, i64) -> !four
  return
}

// One test for the whole tile finds whether its vectors are aligned. If not, each lane borrows from the next.
// CHECK-LABEL: gpu.module @tested_at_run_time
// REMARK: loads_stores.mlir:[[#@LINE+7]]:{{[0-9]+}}: remark: fallback: for 'arg0': the tile does not start on a multiple
// CHECK: "@$0 st.global.v4.b32
// CHECK: } else {
// CHECK-COUNT-4: nvvm.shfl.sync down
// CHECK: "@$0 st.global.v4.b32
// CHECK-COUNT-4: "@$0 st.global.b32
func.func @tested_at_run_time(%t: !vector {tile.aligned}, %fill: f32, %i: i64) attributes {tile.warps = 1} {
  %tile = "tile.load"(%t, %fill, %i) : (!vector, f32, i64) -> !four
  "tile.store"(%tile, %t, %i) : (!four, !vector, i64) -> ()
  return
}

// Each vector is shifted out of the two aligned ones that it straddles, but at an edge.
// CHECK-LABEL: llvm.func @unaligned
// CHECK-COUNT-2: ld.global.v4.b32
// CHECK: scf.if
// CHECK-COUNT-4: ld.global.b32
func.func @unaligned(%t: !vector, %fill: f32, %i: i64) attributes {tile.warps = 1} {
  %tile = "tile.load"(%t, %fill, %i) : (!vector, f32, i64) -> !four
  return
}

// The neighbours of a tile may be another block's to write.
// CHECK-LABEL: llvm.func @unaligned_and_written
// CHECK-NOT: .v4.
// CHECK-COUNT-4: ld.global.b32
// CHECK-NOT: .v4.
func.func @unaligned_and_written(%t: !vector, %fill: f32, %i: i64) attributes {tile.warps = 1} {
  %tile = "tile.load"(%t, %fill, %i) : (!vector, f32, i64) -> !four
  "tile.store"(%tile, %t, %i) : (!four, !vector, i64) -> ()
  return
}

// A float is compared as an integer, in reverse if it is negative.
// CHECK-LABEL: llvm.func @an_atomic_maximum
// CHECK: llvm.icmp "sge"
// CHECK: llvm.atomicrmw max
// CHECK: else
// CHECK: llvm.atomicrmw umin
func.func @an_atomic_maximum(%t: memref<?xf32, strided<[1]>, 1>, %x: f32, %i: i64) attributes {tile.warps = 1} {
  %old = "tile.atomic_max"(%x, %t, %i) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> f32
  return
}

// -----

// All threads hold a scalar, and only the first adds it.
// CHECK-LABEL: llvm.func @an_atomic
// CHECK: llvm.icmp "eq"
// CHECK: "@$0 red.relaxed.gpu.global.add.u32
func.func @an_atomic(%t: memref<?xi32, strided<[1]>, 1>, %n: i32, %i: i64) attributes {tile.warps = 1} {
  %old = "tile.atomic_add"(%n, %t, %i) : (i32, memref<?xi32, strided<[1]>, 1>, i64) -> i32
  return
}

// -----

!some = memref<32xf32, strided<[1]>, 1>

func.func @indices_in_another_layout(%t: memref<?xf32, strided<[1]>, 1>, %fill: f32) attributes {tile.warps = 1} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %indices = "tile.arange"() : () -> tensor<32xi32, "reg[32x1@0] lane[32] warp[]">
  %some = "tile.gather"(%t, %indices) {axis = 0} : (memref<?xf32, strided<[1]>, 1>, tensor<32xi32, "reg[32x1@0] lane[32] warp[]">) -> !some
  // expected-error @below {{the indices are not in the layout of the access}}
  %tile = "tile.load"(%some, %fill, %zero) : (!some, f32, i64) -> tensor<32xf32, "reg[] lane[32x1@0] warp[]">
  return
}
