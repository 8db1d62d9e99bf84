// LLVM ends the process when it meets an instruction that the GPU lacks.
// RUN: not tilewright-opt %s --gpu-module-to-binary=format=isa 2>&1 | FileCheck %s
//      CHECK: internal error in pass 'gpu-module-to-binary{format=isa}'
// CHECK-NEXT: cause: LLVM ERROR: Cannot select
// CHECK-NEXT: remedy: {{.*}}
//  CHECK-NOT: {{.}}

gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  llvm.func @k() attributes {nvvm.kernel} {
    llvm.call_intrinsic "llvm.nvvm.wgmma.fence.sync.aligned"() : () -> ()
    llvm.return
  }
}
