// DEFINE: %{select} = tilewright-opt %s --tile-assign-layouts --tile-assign-swizzles --tile-select-mma --split-input-file --verify-diagnostics
// RUN: %{select} --remarks 2>%t | FileCheck %s --check-prefixes=CHECK,HOPPER --implicit-check-not=tile.dot
// RUN: FileCheck %s --check-prefix=REMARK < %t
// RUN: %{select} --target sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE --implicit-check-not=tile.wgmma
!out = memref<?x?xf32, strided<[?, 1]>, 1>
!lhs = memref<64x32xf16, 3>
!rhs = memref<32x64xf16, 3>
!accumulator = tensor<64x64xf32>

// An accumulator of zeros is left out.
// CHECK-LABEL: @from_shared_memory
// CHECK-DAG: %[[A:.*]] = "tile.shared"{{.*}} memref<64x32xf16, 3>
// CHECK-DAG: %[[B:.*]] = "tile.shared"{{.*}} memref<32x64xf16, 3>
// HOPPER: "tile.wgmma"(%[[A]], %[[B]])
// AMPERE: %[[A0:.*]] = "tile.load"(%[[A]], {{.*}} -> tensor<64x16xf16,
// AMPERE: %[[B0:.*]] = "tile.load"(%[[B]], {{.*}} -> tensor<16x64xf16,
// AMPERE: %[[HALF:.*]] = "tile.mma_sync"(%[[A0]], %[[B0]])
// AMPERE: %[[WHOLE:.*]] = "tile.mma_sync"(%{{.*}}, %{{.*}}, %[[HALF]])
// AMPERE-NEXT: "tile.store"(%[[WHOLE]],
func.func @from_shared_memory(%out: !out, %i: i64) {
  %a = "tile.shared"() : () -> !lhs
  %b = "tile.shared"() : () -> !rhs
  %zero = "tile.constant"() {value = 0.0 : f32} : () -> f32
  %zeros = "tile.splat"(%zero) : (f32) -> !accumulator
  %accumulator = "tile.dot"(%a, %b, %zeros) : (!lhs, !rhs, !accumulator) -> !accumulator
  "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @too_few_rows_for_a_warpgroup
// CHECK: "tile.mma_sync"
// CHECK-NOT: tile.wgmma
func.func @too_few_rows_for_a_warpgroup(%out: !out, %i: i64) {
  %a = "tile.shared"() : () -> memref<32x32xf16, 3>
  %b = "tile.shared"() : () -> !rhs
  %accumulator = "tile.dot"(%a, %b) : (memref<32x32xf16, 3>, !rhs) -> tensor<32x64xf32>
  "tile.store"(%accumulator, %out, %i, %i) : (tensor<32x64xf32>, !out, i64, i64) -> ()
  return
}

// One dot's result is the next one's left operand as it lies. A right operand has to be in shared memory.
// CHECK-LABEL: @operands_in_registers
// HOPPER: %[[NARROW:.*]] = "tile.cast"
// HOPPER: "tile.store"(%[[NARROW]], %[[BUFFER:[0-9]+]],
// HOPPER: "tile.wgmma"(%{{.*}}, %[[BUFFER]]) : (tensor<64x64xf16,
func.func @operands_in_registers(%out: !out, %i: i64) {
  %a = "tile.shared"() : () -> !lhs
  %b = "tile.shared"() : () -> !rhs
  %first = "tile.dot"(%a, %b) : (!lhs, !rhs) -> !accumulator
  %narrow = "tile.cast"(%first) : (!accumulator) -> tensor<64x64xf16>
  %second = "tile.dot"(%narrow, %narrow) : (tensor<64x64xf16>, tensor<64x64xf16>) -> !accumulator
  "tile.store"(%second, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}

// -----

!out = memref<?x?xf32, strided<[?, 1]>, 1>
!accumulator = tensor<16x16xf32, "reg[8x1@1] lane[2x8@1, 16x1@0] warp[]">

func.func @a_layout_of_no_instruction(%out: !out, %i: i64) attributes {tile.warps = 1} {
  %s = "tile.shared"() : () -> memref<16x16xf16, 3>
  // expected-error @below {{no matrix instruction gives this layout}}
  %accumulator = "tile.dot"(%s, %s) : (memref<16x16xf16, 3>, memref<16x16xf16, 3>) -> !accumulator
  "tile.store"(%accumulator, %out, %i, %i) : (!accumulator, !out, i64, i64) -> ()
  return
}

// REMARK: remark: applied: dot uses wgmma
// REMARK: remark: missed: dot uses mma.sync, not wgmma
// REMARK-NEXT: cause: it has 32 rows
// REMARK-NEXT: remedy: use a multiple of 64
