// RUN: tilewright-opt %s --target=sm_100a --split-input-file --verify-diagnostics

func.func @columns_come_in_powers_of_two() {
  // expected-error @below {{tensor memory cannot be had in 96 columns}}
  // expected-error @below {{remedy: use a power of two from 32 to 512}}
  %pool = "tile.tensor_pool"() {columns = 96} : () -> !tile.tensor_pool
  return
}

// -----

func.func @too_few_rows() {
  // expected-error @below {{tensor memory cannot hold this}}
  // expected-error @below {{cause: it is a 32 x 64 float32 buffer in tensor memory}}
  // expected-error @below {{remedy: use float32 or int32 in multiples of 64 x 8, or uint8 in multiples of 32 x 4}}
  %accumulator = "tile.tensor_buffer"() : () -> memref<32x64xf32, 6>
  return
}

// -----

func.func @part_of_a_buffer() {
  %accumulator = "tile.tensor_buffer"() : () -> memref<128x64xf32, 6>
  // expected-error @below {{the buffer in tensor memory does not match}}
  // expected-error @below {{cause: it is a 128 x 64 float32 buffer in tensor memory}}
  // expected-error @below {{remedy: pass a 64 x 64 float32 buffer in tensor memory}}
  %tile = "tile.tmem_load"(%accumulator) : (memref<128x64xf32, 6>) -> tensor<64x64xf32>
  return
}

// -----

!operand = memref<64x128xf8E4M3FN, 3>
!turned = memref<128x64xf8E4M3FN, 3>
!accumulator = memref<64x64xf32, 6>
!scales = memref<64x4xui8, 6>
func.func @scales_need_every_lane(%adds: i1) {
  %lhs = "tile.shared"() : () -> !operand
  %rhs = "tile.shared"() : () -> !turned
  %accumulator = "tile.tensor_buffer"() : () -> !accumulator
  %scales = "tile.tensor_buffer"() : () -> !scales
  %signal = "tile.mbarrier"() : () -> !tile.mbarrier
  // expected-error @below {{no instruction scales this dot}}
  // expected-error @below {{cause: its first operand is a 64 x 128 float8_e4m3fn shared buffer}}
  // expected-error @below {{remedy: use FP8 or packed FP4, and a multiple of 128 rows}}
  "tile.scaled_tensor_mma"(%lhs, %rhs, %accumulator, %adds, %signal, %scales, %scales)
    : (!operand, !turned, !accumulator, i1, !tile.mbarrier, !scales, !scales) -> ()
  return
}
