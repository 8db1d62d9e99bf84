// RUN: tilewright-opt %s --tile-swap-operands --target=sm_90a | FileCheck %s
// RUN: tilewright-opt %s --tile-swap-operands --target=sm_80 | FileCheck %s --check-prefix=AMPERE
!halves = memref<?x?xf16, strided<[?, 1]>, 1>
!bytes = memref<?x?xi8, strided<[?, 1]>, 1>
!floats = memref<?x?xf32, strided<[?, 1]>, 1>
!acc = tensor<16x64xf32>

// CHECK: %[[WEIGHTS:.*]] = "tile.cast"
// CHECK: "tile.dot"(%[[WEIGHTS]], {{.*}} -> tensor<64x16xf32>
// AMPERE: "tile.dot"{{.*}} -> tensor<16x64xf32>
func.func @widened_weights(%x: !halves {tile.aligned}, %w: !bytes {tile.aligned}, %out: !floats, %i: i64, %half: f16, %byte: i8, %float: f32) {
  %start = "tile.splat"(%float) : (f32) -> !acc
  %total = scf.for %k = %i to %i step %i iter_args(%acc = %start) -> !acc : i64 {
    %tokens = "tile.load"(%x, %half, %i, %k) : (!halves, f16, i64, i64) -> tensor<16x32xf16>
    %packed = "tile.load"(%w, %byte, %i, %k) : (!bytes, i8, i64, i64) -> tensor<64x32xi8>
    %weights = "tile.cast"(%packed) : (tensor<64x32xi8>) -> tensor<64x32xf16>
    %turned = "tile.transpose"(%weights) {order = array<i64: 1, 0>} : (tensor<64x32xf16>) -> tensor<32x64xf16>
    %sum = "tile.dot"(%tokens, %turned, %acc) : (tensor<16x32xf16>, tensor<32x64xf16>, !acc) -> !acc
    scf.yield %sum : !acc
  }
  "tile.store"(%total, %out, %i, %i) : (!acc, !floats, i64, i64) -> ()
  return
}
