// A value-level dot, from front-end IR to NVGPU and on to PTX.
// RUN: tilewright-opt %s --tile-to-nvgpu | FileCheck %s --check-prefix=HOPPER --implicit-check-not='"tile.'
// RUN: tilewright-opt %s --tile-to-nvgpu --target sm_80 | FileCheck %s --check-prefix=AMPERE --implicit-check-not='"tile.'
// RUN: tilewright-opt %s --tile-to-ptx -o %t.ptx
// RUN: FileCheck %s --check-prefix=LINES --input-file %t.ptx
// RUN: FileCheck %s --check-prefix=DESCRIPTOR --input-file %t.ptx

// HOPPER: nvgpu.mbarrier.init
// HOPPER: scf.for
// HOPPER: nvvm.mbarrier.try_wait
// HOPPER: nvvm.wgmma.mma_async
// HOPPER: nvgpu.mbarrier.arrive
// HOPPER: nvvm.stmatrix
// HOPPER: nvvm.fence.proxy
// HOPPER: nvgpu.tma.async.store
// HOPPER: scf.for
// HOPPER: nvgpu.mbarrier.try_wait.parity
// HOPPER-COUNT-2: nvgpu.tma.async.load
// HOPPER: nvgpu.mbarrier.arrive

// AMPERE: nvgpu.device_async_copy
// AMPERE: nvgpu.device_async_create_group
// AMPERE: scf.for
// AMPERE: nvvm.cp.async.wait.group
// AMPERE: nvvm.ldmatrix
// AMPERE: llvm.nvvm.mma.m16n8k16

// Each instruction follows the line of the op that it serves.
// LINES: .loc [[FILE:[0-9]+]] 13 5
// LINES: wgmma.mma_async
// LINES: .loc [[FILE]] 14 5
// LINES: stmatrix
// LINES: .file [[FILE]] "user.py"

// A descriptor's address is encoded in a block before the loop, which begins with the wait for a stage. In the loop
// the stage, and then each operand and step along K, are added to that low word, and the high word is a constant.
// DESCRIPTOR: shr.u32 [[UNITS:%r[0-9]+]], %r{{[0-9]+}}, 4;
// DESCRIPTOR-NEXT: and.b32 [[ENCODED:%r[0-9]+]], [[UNITS]], 16320;
// DESCRIPTOR: {{^}}$L__BB
// DESCRIPTOR: mbarrier.try_wait.parity
// DESCRIPTOR-NOT: {{tilewright_shared|shr}}
// DESCRIPTOR: add.s32 [[STAGE:%r[0-9]+]], %r{{[0-9]+}}, [[ENCODED]];
// DESCRIPTOR: add.s32 [[LOW:%r[0-9]+]], [[STAGE]], {{[0-9]+}};
// DESCRIPTOR-NEXT: cvt.u64.u32 [[WIDE:%rd[0-9]+]], [[LOW]];
// DESCRIPTOR-NEXT: or.b64 [[FIRST:%rd[0-9]+]], [[WIDE]], [[HIGH:-?[0-9]+]];
// DESCRIPTOR: wgmma.mma_async{{.*}} [[FIRST]],
// DESCRIPTOR-NOT: {{tilewright_shared|shr}}
// DESCRIPTOR: add.s32 [[LOW:%r[0-9]+]], [[STAGE]], {{[0-9]+}};
// DESCRIPTOR-NEXT: cvt.u64.u32 [[WIDE:%rd[0-9]+]], [[LOW]];
// DESCRIPTOR-NEXT: or.b64 [[NEXT:%rd[0-9]+]], [[WIDE]], [[HIGH]];
// DESCRIPTOR: wgmma.mma_async{{.*}} [[NEXT]],

!tensor = memref<?x?xf16, strided<[?, 1]>, 1>
!operand = tensor<64x32xf16>
!accumulator = tensor<64x64xf32>

func.func @dot(%a: !tensor {tile.aligned}, %b: !tensor {tile.aligned}, %c: !tensor {tile.aligned}) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %step = "tile.constant"() {value = 32} : () -> i64
  %fill = "tile.constant"() {value = 0.0 : f16} : () -> f16
  %nothing = "tile.constant"() {value = 0.0 : f32} : () -> f32
  %depth = "tile.dim"(%a) {axis = 1} : (!tensor) -> i64
  %start = "tile.splat"(%nothing) : (f32) -> !accumulator
  %accumulator = scf.for %k = %zero to %depth step %step iter_args(%acc = %start) -> !accumulator : i64 {
    %x = "tile.load"(%a, %fill, %zero, %k) : (!tensor, f16, i64, i64) -> !operand loc("user.py":11:5)
    %y = "tile.load"(%b, %fill, %zero, %k) : (!tensor, f16, i64, i64) -> !operand loc("user.py":12:5)
    %turned = "tile.transpose"(%y) {order = array<i64: 1, 0>} : (!operand) -> tensor<32x64xf16>
    %next = "tile.dot"(%x, %turned, %acc) : (!operand, tensor<32x64xf16>, !accumulator) -> !accumulator loc("user.py":13:5)
    scf.yield %next : !accumulator
  } {tile.stages = 3}
  %narrow = "tile.cast"(%accumulator) : (!accumulator) -> tensor<64x64xf16>
  "tile.store"(%narrow, %c, %zero, %zero) : (tensor<64x64xf16>, !tensor, i64, i64) -> () loc("user.py":14:5)
  return
}
