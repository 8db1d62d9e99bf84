// RUN: tilewright-opt %s --tile-verify-sync --split-input-file --verify-diagnostics
!tensor = memref<?xf32, strided<[1]>, 1>

func.func @the_store_has_landed(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  "tile.init_ring"(%ring) {putters = 1, takers = 1} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> memref<64xf32, 3>
    "tile.tma_store"(%b, %x, %zero) {box = array<i64: 64>} : (memref<64xf32, 3>, !tensor, i64) -> ()
    "tile.commit"() {queue = "bulk"} : () -> ()
    "tile.wait"() {pending = 0, until = "bulk"} : () -> ()
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    %r = "tile.load"(%x, %fill, %zero) : (!tensor, f32, i64) -> f32
    scf.yield
  } {tile.warps = 1}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>

func.func @only_its_source_is_free(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %ring = "tile.ring"() {stages = 2} : () -> !tile.ring
  "tile.init_ring"(%ring) {putters = 1, takers = 1} : (!tile.ring) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> memref<64xf32, 3>
    "tile.tma_store"(%b, %x, %zero) {box = array<i64: 64>} : (memref<64xf32, 3>, !tensor, i64) -> ()
    "tile.commit"() {queue = "bulk"} : () -> ()
    "tile.wait"() {pending = 0, until = "bulk_read"} : () -> ()
    %s = "tile.put"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    // expected-error @below {{refuted: missing a bulk wait with at most 0 pending}}
    // expected-error @below {{before a load reads 'arg0'}}
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %s = "tile.take"(%ring) : (!tile.ring) -> !tile.slot
    "tile.mbarrier_wait"(%s) : (!tile.slot) -> ()
    "tile.arrive"(%s) : (!tile.slot) -> ()
    "tile.release"(%s) : (!tile.slot) -> ()
    %r = "tile.load"(%x, %fill, %zero) : (!tensor, f32, i64) -> f32
    scf.yield
  } {tile.warps = 1}
  return
}
