// RUN: tilewright-opt %s --target sm_100a --convert-tile-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s
!lhs = memref<128x32xf16, 3>
!rhs = memref<32x16xf16, 3>
!cells = memref<128x16xf32, 6>
!accumulator = tensor<128x16xf32, "reg[2x1@1, 2x8@0, 2x8@1, 2x16@0] lane[4x2@1, 8x1@0] warp[4x32@0]">

// One thread issues. Only the first step along K may overwrite, and the descriptors are encoded outside the branch.
// CHECK-LABEL: llvm.func @dot
// CHECK-DAG: %[[SHAPE:.*]] = llvm.mlir.constant(134479888 : i32)
// CHECK-DAG: %[[ALWAYS:.*]] = llvm.mlir.constant(true)
// CHECK:     llvm.ptrtoint
// CHECK:     nvvm.elect.sync
// CHECK-NOT: llvm.ptrtoint
// CHECK:     nvvm.tcgen05.mma %[[D:[^,]*]], {{.*}}, %[[SHAPE]], %{{.*}}ctaGroup = #nvvm.cta_group<cta_1>, kind = #nvvm.tcgen05_mma_kind<f16>
// CHECK-NOT: llvm.ptrtoint
// CHECK:     nvvm.tcgen05.mma %[[D]], {{.*}}, %[[SHAPE]], %[[ALWAYS]]
func.func @dot(%adds: i1) attributes {tile.warps = 4} {
  %pool = "tile.tensor_pool"() {columns = 32, offset = 16384} : () -> !tile.tensor_pool
  scf.execute_region no_inline {
    %signal = "tile.mbarrier"() {offset = 16392} : () -> !tile.mbarrier
    %a = "tile.shared"() {inner = 1, offset = 0, panel = 64} : () -> !lhs
    %b = "tile.shared"() {inner = 0, offset = 8192, panel = 64} : () -> !rhs
    %accumulator = "tile.tensor_buffer"() {column = 16} : () -> !cells
    "tile.tensor_mma"(%a, %b, %accumulator, %adds, %signal) : (!lhs, !rhs, !cells, i1, !tile.mbarrier) -> ()
    scf.yield
  } {tile.first_warp = 0, tile.warps = 4}
  return
}

// A warp's 32 rows are two subtiles of 16 lanes. Arithmetic takes neighbours in pairs.
// CHECK-LABEL: llvm.func @round_trip
// CHECK-COUNT-2: nvvm.tcgen05.ld {{.*}}shape_16x256b>} : vector<8xi32>
// CHECK-COUNT-8: llvm.fmul {{.*}} : vector<2xf32>
// CHECK-COUNT-2: nvvm.tcgen05.st {{.*}}shape_16x256b>} : vector<8xi32>
func.func @round_trip() attributes {tile.warps = 4} {
  %pool = "tile.tensor_pool"() {columns = 32, offset = 0} : () -> !tile.tensor_pool
  scf.execute_region no_inline {
    %cells = "tile.tensor_buffer"() {column = 0} : () -> !cells
    %accumulator = "tile.tmem_load"(%cells) : (!cells) -> !accumulator
    %squared = "tile.mul"(%accumulator, %accumulator) : (!accumulator, !accumulator) -> !accumulator
    "tile.tmem_store"(%squared, %cells) : (!accumulator, !cells) -> ()
    scf.yield
  } {tile.first_warp = 0, tile.warps = 4}
  return
}

// -----

func.func @rows_of_another_quarter() attributes {tile.warps = 4} {
  %cells = "tile.tensor_buffer"() {column = 0} : () -> memref<128x8xf32, 6>
  // expected-error @below {{this layout cannot reach tensor memory}}
  %accumulator = "tile.tmem_load"(%cells) : (memref<128x8xf32, 6>) -> tensor<128x8xf32, "reg[8x1@1] lane[32x4@0] warp[4x1@0]">
  return
}

// -----

func.func @no_pool() attributes {tile.warps = 4} {
  %cells = "tile.tensor_buffer"() {column = 0} : () -> memref<128x8xf32, 6>
  // expected-error @below {{the kernel holds no tensor memory}}
  %accumulator = "tile.tmem_load"(%cells) : (memref<128x8xf32, 6>) -> tensor<128x8xf32, "reg[2x1@1, 2x8@0, 2x64@0] lane[4x2@1, 8x1@0] warp[4x16@0]">
  return
}

// -----

func.func @buffer_not_placed() attributes {tile.warps = 4} {
  // expected-error @below {{this buffer has no place in tensor memory}}
  %cells = "tile.tensor_buffer"() : () -> memref<128x8xf32, 6>
  return
}

// -----

func.func @pool_not_placed() attributes {tile.warps = 4} {
  // expected-error @below {{this pool has no place in shared memory}}
  %pool = "tile.tensor_pool"() {columns = 32} : () -> !tile.tensor_pool
  return
}
