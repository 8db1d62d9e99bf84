// RUN: tilewright-opt %s --mlir-print-ir-after-all 2>&1 \
// RUN:   --pass-pipeline='builtin.module(cse, func.func(canonicalize{top-down=false max-iterations=2}, tile-verify))' \
// RUN:   | FileCheck %s
// CHECK: IR Dump After cse
// CHECK: IR Dump After func.func(canonicalize{top-down=false max-iterations=2})
// CHECK: IR Dump After tile-verify
// CHECK: "tile.block_id"

// The outer anchor is optional, and a pipeline keeps its place among the flags.
// RUN: tilewright-opt %s --cse --pass-pipeline 'canonicalize, tile-verify' --symbol-dce --mlir-print-ir-after-all 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MIXED
// MIXED: IR Dump After cse
// MIXED: IR Dump After canonicalize
// MIXED: IR Dump After tile-verify
// MIXED: IR Dump After symbol-dce

func.func @f() {
  %block = "tile.block_id"() {axis = 0 : i64} : () -> i64
  return
}
