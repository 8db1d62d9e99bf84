// RUN: not %python %S/Inputs/with_probe_passes.py %s --probe-raise 2>&1 | FileCheck %s --check-prefixes=RAISE,CHECK
//      RAISE: internal_errors.mlir:1: internal error in pass 'probe-raise'
// RAISE-NEXT: cause: KeyError at with_probe_passes.py:{{[0-9]+}}: 'lost value'

// No comment can expect a crash.
// RUN: not %python %S/Inputs/with_probe_passes.py %s --probe-abort --verify-diagnostics 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=ABORT,CHECK
//      ABORT: internal error in pass 'probe-abort'
// ABORT-NEXT: cause: the process was ended (Aborted)

// RUN: not %python %S/Inputs/with_probe_passes.py %s --probe-break 2>&1 | FileCheck %s --check-prefixes=BREAK,CHECK
//      BREAK: internal error in pass 'probe-break'
// BREAK-NEXT: cause: {{.*}}empty block

// CHECK-NEXT: remedy: {{.*}}report this input as a bug
//  CHECK-NOT: {{.}}

func.func @f() {
  return
}
