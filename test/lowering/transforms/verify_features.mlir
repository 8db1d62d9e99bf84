// RUN: tilewright-opt %s --tile-verify --target=sm_90a --split-input-file
// RUN: tilewright-opt %s --tile-verify --target=sm_80 --split-input-file --verify-diagnostics

// expected-error @below {{sm_80 does not support clusters}}
// expected-error @below {{compile for one of sm_90a, sm_100a, sm_100f, sm_110f, sm_120a, sm_120f}}
func.func @clusters() attributes {tile.cluster = array<i64: 2, 1, 1>} {
  return
}

// -----

// It only allows an early start, so it is ignored.
func.func @dependent_launch() attributes {tile.pdl} {
  return
}

// -----

func.func @async_proxy() {
  // expected-error @below {{sm_80 does not support tile.proxy_fence}}
  "tile.proxy_fence"() {space = "shared"} : () -> ()
  return
}

// -----

func.func @fp8_conversion(%x: f32) {
  // expected-error @below {{sm_80 does not support FP8 conversions}}
  %a = "tile.cast"(%x) : (f32) -> f8E5M2
  return
}

// -----

func.func @fp8_dot(%x: f8E4M3FN) {
  %xs = "tile.splat"(%x) : (f8E4M3FN) -> tensor<32x32xf8E4M3FN>
  // expected-error @below {{sm_80 does not support FP8 dots}}
  %a = "tile.dot"(%xs, %xs) : (tensor<32x32xf8E4M3FN>, tensor<32x32xf8E4M3FN>) -> tensor<32x32xf32>
  return
}
