// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s
!flags = memref<?xi32, strided<[1]>, 1>

// CHECK-LABEL: llvm.func @a_wait_acquires_after_its_last_poll
// CHECK-NOT: llvm.fence
// CHECK:     scf.while
// CHECK:     ld.relaxed.gpu.global.b32
// CHECK:     llvm.icmp "sge"
// CHECK:     scf.condition
// CHECK:     llvm.fence syncscope("device") acq_rel
func.func @a_wait_acquires_after_its_last_poll(%t: !flags, %x: i32, %i: i64) attributes {tile.warps = 1} {
  %a = "tile.await"(%t, %x, %i) {acquire} : (!flags, i32, i64) -> i32
  return
}

// CHECK-LABEL: llvm.func @an_arrival_wraps
// CHECK:     llvm.fence
// CHECK:     llvm.atomicrmw uinc_wrap
// CHECK-NOT: llvm.fence
// CHECK:     llvm.return
func.func @an_arrival_wraps(%t: !flags, %x: i32, %i: i64) attributes {tile.warps = 1} {
  %a = "tile.count_arrival"(%x, %t, %i) {release} : (i32, !flags, i64) -> i32
  return
}

// CHECK-LABEL: llvm.func @a_grid_barrier_waits_for_the_other_sign
// CHECK: llvm.fence
// CHECK: llvm.atomicrmw add
// CHECK: scf.while
// CHECK: llvm.icmp "slt"
// CHECK: llvm.fence
func.func @a_grid_barrier_waits_for_the_other_sign(%t: !flags, %x: i32, %i: i64) attributes {tile.warps = 1} {
  %a = "tile.grid_barrier"(%x, %t, %i) {acquire, release} : (i32, !flags, i64) -> i32
  return
}
