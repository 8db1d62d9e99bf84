// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s

// CHECK-LABEL: func.func @constants(
func.func @constants() {
  // CHECK: "tile.constant"() {value = -3 : i8} : () -> i8
  %a = "tile.constant"() {value = -3 : i8} : () -> i8
  // CHECK: "tile.constant"() {value = 255 : ui8} : () -> ui8
  %b = "tile.constant"() {value = 255 : ui8} : () -> ui8
  // CHECK: "tile.constant"() {value = true} : () -> i1
  %c = "tile.constant"() {value = true} : () -> i1
  // CHECK: "tile.constant"() {value = 1.500000e+00 : f8E4M3FN} : () -> f8E4M3FN
  %d = "tile.constant"() {value = 1.500000e+00 : f8E4M3FN} : () -> f8E4M3FN
  return
}

// CHECK-LABEL: func.func @numbers(
func.func @numbers(%f32: f32, %n: i32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // CHECK: "tile.add"({{.*}}) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %a = "tile.add"(%xs, %xs) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  // CHECK: "tile.sub"({{.*}}) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %b = "tile.sub"(%xs, %xs) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  // CHECK: "tile.mul"({{.*}}) : (i32, i32) -> i32
  %c = "tile.mul"(%n, %n) : (i32, i32) -> i32
  // CHECK: "tile.div"({{.*}}) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %d = "tile.div"(%xs, %xs) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  // CHECK: "tile.floordiv"({{.*}}) : (i32, i32) -> i32
  %e = "tile.floordiv"(%n, %n) : (i32, i32) -> i32
  // CHECK: "tile.ceildiv"({{.*}}) : (i32, i32) -> i32
  %up = "tile.ceildiv"(%n, %n) : (i32, i32) -> i32
  // CHECK: "tile.pow"({{.*}}) : (f32, f32) -> f32
  %power = "tile.pow"(%f32, %f32) : (f32, f32) -> f32
  // CHECK: "tile.mod"({{.*}}) : (i32, i32) -> i32
  %f = "tile.mod"(%n, %n) : (i32, i32) -> i32
  // CHECK: "tile.minimum"({{.*}}) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %g = "tile.minimum"(%xs, %xs) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  // CHECK: "tile.maximum"({{.*}}) : (i32, i32) -> i32
  %h = "tile.maximum"(%n, %n) : (i32, i32) -> i32
  // CHECK: "tile.neg"({{.*}}) : (tensor<8xf32>) -> tensor<8xf32>
  %j = "tile.neg"(%xs) : (tensor<8xf32>) -> tensor<8xf32>
  // CHECK: "tile.abs"({{.*}}) : (i32) -> i32
  %k = "tile.abs"(%n) : (i32) -> i32
  // CHECK: "tile.fma"({{.*}}) : (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %l = "tile.fma"(%xs, %xs, %xs) : (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// CHECK-LABEL: func.func @bits(
func.func @bits(%p: i1, %ui16: ui16) {
  %ns = "tile.splat"(%ui16) : (ui16) -> tensor<8xui16>
  // CHECK: "tile.and"({{.*}}) : (i1, i1) -> i1
  %a = "tile.and"(%p, %p) : (i1, i1) -> i1
  // CHECK: "tile.or"({{.*}}) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  %b = "tile.or"(%ns, %ns) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  // CHECK: "tile.xor"({{.*}}) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  %c = "tile.xor"(%ns, %ns) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  // CHECK: "tile.not"({{.*}}) : (i1) -> i1
  %d = "tile.not"(%p) : (i1) -> i1
  // CHECK: "tile.shl"({{.*}}) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  %e = "tile.shl"(%ns, %ns) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  // CHECK: "tile.shr"({{.*}}) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  %f = "tile.shr"(%ns, %ns) : (tensor<8xui16>, tensor<8xui16>) -> tensor<8xui16>
  return
}

// CHECK-LABEL: func.func @float_functions(
func.func @float_functions(%x: f32, %bf16: bf16) {
  %hs = "tile.splat"(%bf16) : (bf16) -> tensor<8xbf16>
  // CHECK: "tile.floor"({{.*}}) : (f32) -> f32
  %a = "tile.floor"(%x) : (f32) -> f32
  // CHECK: "tile.ceil"({{.*}}) : (f32) -> f32
  %b = "tile.ceil"(%x) : (f32) -> f32
  // CHECK: "tile.sqrt"({{.*}}) : (f32) -> f32
  %c = "tile.sqrt"(%x) : (f32) -> f32
  // CHECK: "tile.rsqrt"({{.*}}) : (f32) -> f32
  %d = "tile.rsqrt"(%x) : (f32) -> f32
  // CHECK: "tile.exp"({{.*}}) : (tensor<8xbf16>) -> tensor<8xbf16>
  %e = "tile.exp"(%hs) : (tensor<8xbf16>) -> tensor<8xbf16>
  // CHECK: "tile.exp2"({{.*}}) : (tensor<8xbf16>) -> tensor<8xbf16>
  %f = "tile.exp2"(%hs) : (tensor<8xbf16>) -> tensor<8xbf16>
  // CHECK: "tile.log"({{.*}}) : (tensor<8xbf16>) -> tensor<8xbf16>
  %g = "tile.log"(%hs) : (tensor<8xbf16>) -> tensor<8xbf16>
  // CHECK: "tile.log2"({{.*}}) : (tensor<8xbf16>) -> tensor<8xbf16>
  %j = "tile.log2"(%hs) : (tensor<8xbf16>) -> tensor<8xbf16>
  // CHECK: "tile.tanh"({{.*}}) : (f32) -> f32
  %k = "tile.tanh"(%x) : (f32) -> f32
  // CHECK: "tile.reciprocal"({{.*}}) : (f32) -> f32
  %reciprocal = "tile.reciprocal"(%x) : (f32) -> f32
  // CHECK: "tile.erf"({{.*}}) : (f32) -> f32
  %l = "tile.erf"(%x) : (f32) -> f32
  // CHECK: "tile.round"({{.*}}) : (f32) -> f32
  %round = "tile.round"(%x) : (f32) -> f32
  // CHECK: "tile.expm1"({{.*}}) : (f32) -> f32
  %expm1 = "tile.expm1"(%x) : (f32) -> f32
  // CHECK: "tile.log1p"({{.*}}) : (f32) -> f32
  %log1p = "tile.log1p"(%x) : (f32) -> f32
  // CHECK: "tile.sin"({{.*}}) : (f32) -> f32
  %sin = "tile.sin"(%x) : (f32) -> f32
  // CHECK: "tile.cos"({{.*}}) : (f32) -> f32
  %cos = "tile.cos"(%x) : (f32) -> f32
  return
}

// CHECK-LABEL: func.func @choice(
func.func @choice(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  %ys = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // CHECK: "tile.compare"({{.*}}) {predicate = "lt"} : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  %less = "tile.compare"(%xs, %ys) {predicate = "lt"} : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  // CHECK: "tile.select"({{.*}}) : (tensor<8xi1>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %least = "tile.select"(%less, %xs, %ys) : (tensor<8xi1>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// CHECK-LABEL: func.func @conversions(
func.func @conversions(%f32: f32) {
  %xs = "tile.splat"(%f32) : (f32) -> tensor<8xf32>
  // CHECK: "tile.cast"({{.*}}) : (tensor<8xf32>) -> tensor<8xf8E5M2>
  %a = "tile.cast"(%xs) : (tensor<8xf32>) -> tensor<8xf8E5M2>
  // CHECK: "tile.bitcast"({{.*}}) : (tensor<8xf32>) -> tensor<8xui32>
  %b = "tile.bitcast"(%xs) : (tensor<8xf32>) -> tensor<8xui32>
  return
}
