// Flags run in the order given, after one dash or two, wherever the file stands.
// RUN: tilewright-opt --cse %s -canonicalize --symbol-dce --mlir-print-ir-after-all 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=DUMPS
// DUMPS:      IR Dump After cse
// DUMPS:      arith.addi
// DUMPS:      IR Dump After canonicalize
// DUMPS-NOT:  arith.addi
// DUMPS:      IR Dump After symbol-dce

// A pass that belongs on another op is nested there, and MLIR's passes take options.
// RUN: tilewright-opt %s --convert-gpu-to-nvvm --canonicalize=top-down=false --mlir-print-ir-after-all 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NESTED
// NESTED: IR Dump After gpu.module(convert-gpu-to-nvvm)
// NESTED: IR Dump After canonicalize{top-down=false}

// RUN: tilewright-opt %s --mlir-print-debuginfo -o %t
// RUN: FileCheck %s --check-prefix=LOCATED < %t
// LOCATED: loc("{{.*}}flags.mlir":[[#@LINE+14]]:10)

// RUN: tilewright-opt --help | FileCheck %s --check-prefix=HELP
// HELP: --target [sm_80|{{.*}}|sm_90a|{{.*}}]
// HELP: Passes:
// HELP: --tile-verify {{ *[A-Z]}}
// HELP: Pipelines:
// HELP: --tile-to-ptx

// RUN: tilewright-opt < %s | FileCheck %s --implicit-check-not=loc
// CHECK: arith.addi

func.func @f(%x: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %sum = arith.addi %x, %zero : i64
  return %sum : i64
}
