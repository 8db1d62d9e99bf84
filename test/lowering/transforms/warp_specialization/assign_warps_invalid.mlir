// RUN: tilewright-opt %s --tile-assign-warps --verify-diagnostics
!accumulator = tensor<256x256xf32, "reg[2x1@1, 2x8@0, 32x8@1] lane[4x2@1, 8x1@0] warp[16x16@0]">
func.func @too_few_registers() {
  scf.execute_region no_inline {
    %s = "tile.shared"() {inner = 1, panel = 32} : () -> memref<256x16xf16, 3>
    %t = "tile.shared"() {inner = 0, panel = 32} : () -> memref<16x256xf16, 3>
    // expected-error @below {{this dot's result does not fit in the registers}}
    // expected-error @below {{each thread of its 16 warps needs 154 and has 128}}
    %product = "tile.wgmma"(%s, %t) : (memref<256x16xf16, 3>, memref<16x256xf16, 3>) -> !accumulator
    scf.yield
  } {tile.warps = 16}
  return
}
