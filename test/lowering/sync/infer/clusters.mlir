// RUN: tilewright-opt %s --tile-to-synced | FileCheck %s
// RUN: tilewright-opt %s --tile-to-nvgpu | FileCheck %s --check-prefix=NVGPU
!parts = memref<2x1xf32, 3>
!tensor = memref<?xf32, strided<[1]>, 1>

// The other block must be running, but has nothing to publish yet. Nobody needs this block's part once it is full.
// CHECK-LABEL: func.func @sent
// CHECK:       "tile.barrier"() {order = "relaxed", {{.*}}every block has started{{.*}}scope = "cluster"}
// CHECK:       "tile.store"
// CHECK:       "tile.barrier"() {reason = {{.*}}scope = "cluster"}
// CHECK:       "tile.load"
// CHECK-NOT:   "tile.barrier"
// NVGPU-LABEL: llvm.func @sent
// NVGPU:       nvvm.cluster.arrive.relaxed
// NVGPU:       nvvm.mapa
func.func @sent(%x: f32, %out: !tensor) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %rank = "tile.cluster_rank"() : () -> i64
  %other = "tile.sub"(%one, %rank) : (i64, i64) -> i64
  %parts = "tile.cluster_shared"() : () -> !parts
  "tile.store"(%x, %parts, %other, %zero) : (f32, !parts, i64, i64) -> ()
  %y = "tile.load"(%parts, %x, %rank, %zero) : (!parts, f32, i64, i64) -> f32
  "tile.store"(%y, %out, %rank) : (f32, !tensor, i64) -> ()
  return
}

// The blocks meet outside a branch that only one takes, and neither ends while the other may read its part.
// CHECK-LABEL: func.func @fetched
// CHECK-NOT:   "tile.barrier"
// CHECK:       "tile.store"
// CHECK:       "tile.barrier"() {reason = {{.*}}scope = "cluster"}
// CHECK-NEXT:  scf.if
// CHECK-NOT:   "tile.barrier"
// CHECK:       {{^ *}}}
// CHECK-NEXT:  "tile.barrier"() {reason = {{.*}}the other blocks end{{.*}}scope = "cluster"}
func.func @fetched(%x: f32, %out: !tensor) attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %rank = "tile.cluster_rank"() : () -> i64
  %parts = "tile.cluster_shared"() : () -> !parts
  "tile.store"(%x, %parts, %rank, %zero) : (f32, !parts, i64, i64) -> ()
  %is_first = "tile.compare"(%rank, %zero) {predicate = "eq"} : (i64, i64) -> i1
  scf.if %is_first {
    %y = "tile.load"(%parts, %x, %one, %zero) : (!parts, f32, i64, i64) -> f32
    "tile.store"(%y, %out, %zero) : (f32, !tensor, i64) -> ()
  }
  return
}
