// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s --implicit-check-not=llvm.intr.trap
// RUN: tilewright-opt %s --convert-tile-to-nvgpu --check-hints | FileCheck %s --check-prefixes=CHECK,HINTS

// CHECK-LABEL: llvm.func @in_a_cluster
// CHECK-SAME: nvvm.cluster_dim = array<i32: 2, 1, 1>
// CHECK: nvvm.read.ptx.sreg.ctaid.y
// CHECK: nvvm.read.ptx.sreg.nctaid.z
// CHECK: nvvm.read.ptx.sreg.cluster.ctarank
func.func @in_a_cluster() attributes {tile.cluster = array<i64: 2, 1, 1>, tile.warps = 1} {
  %a = "tile.block_id"() {axis = 1} : () -> i64
  %b = "tile.num_blocks"() {axis = 2} : () -> i64
  %c = "tile.cluster_rank"() : () -> i64
  return
}

// CHECK-LABEL: llvm.func @in_none
// CHECK-NOT: cluster
// CHECK: llvm.return
func.func @in_none() attributes {tile.warps = 1} {
  %a = "tile.cluster_rank"() : () -> i64
  %b = "tile.cluster_id"() : () -> i64
  return
}

// CHECK-LABEL: llvm.func @a_promise
// HINTS: llvm.srem %arg0,
// HINTS: scf.if
// HINTS-NEXT: llvm.intr.trap
func.func @a_promise(%n: i64) attributes {tile.warps = 1} {
  %a = "tile.multiple_of"(%n) {factor = 16} : (i64) -> i64
  return
}
