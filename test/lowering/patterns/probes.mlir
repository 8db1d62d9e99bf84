// RUN: tilewright-opt %s --convert-tile-to-nvgpu | FileCheck %s --implicit-check-not=nvvm.barrier
!records = memref<?xi32, strided<[1]>, 1>

// Only the first and the last record read the timer, in the thread that records. A probe has no branch.
// CHECK-LABEL: llvm.func @probes
// CHECK:      scf.if
// CHECK:        nvvm.read.ptx.sreg.globaltimer
// CHECK:        nvvm.read.ptx.sreg.clock
// CHECK-NOT:  scf.if
// CHECK:      nvvm.read.ptx.sreg.clock
// CHECK-NOT:  scf.if
// CHECK:      llvm.inline_asm {{.*}} "@$0 st.global.v2.b32
// CHECK:      scf.if
// CHECK:        nvvm.read.ptx.sreg.globaltimer
func.func @probes(%records: !records, %step: i64) attributes {tile.warps = 1} {
  scf.execute_region no_inline {
    "tile.start_probes"(%records, %step) {role = 0} : (!records, i64) -> ()
    "tile.probe"(%records) {phase = 0} : (!records) -> ()
    "tile.end_probes"(%records) : (!records) -> ()
    scf.yield
  } {tile.warps = 1, tile.first_warp = 0}
  return
}
