// RUN: tilewright-opt %s --tile-to-tile | FileCheck %s --check-prefix=TILE
// TILE: "tile.store"

// RUN: tilewright-opt %s --tile-to-nvvm | FileCheck %s --check-prefix=NVVM --implicit-check-not='"tile.store"'
// NVVM: llvm.func @put_one

// RUN: tilewright-opt %s --tile-to-ptx --target sm_80 | FileCheck %s --check-prefix=PTX
// PTX: .target sm_80
// PTX: .entry put_one
// PTX: st.global

func.func @put_one(%t: memref<?xf32, strided<[1]>, 1>, %x: f32) {
  %block = "tile.block_id"() {axis = 0 : i64} : () -> i64
  "tile.store"(%x, %t, %block) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> ()
  return
}

// RUN: tilewright-opt %s --tile-to-synced | not tilewright-opt --tile-to-ptx 2>&1 | FileCheck %s --check-prefix=AGAIN
// AGAIN: error: this IR is from a later stage than 'tile'
