// RUN: tilewright-opt %s --tile-infer-sync --tile-verify-sync \
// RUN:   | FileCheck %s --implicit-check-not='"tile.{{barrier|proxy_fence|wait|commit|mbarrier_wait|arrive|arrive_kept|copy_arrive|relay}}"'
!tensor = memref<?xf32, strided<[1]>, 1>
!buffer = memref<64xf32, 3>

// CHECK-LABEL: @a_write_then_reads
func.func @a_write_then_reads(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    // CHECK: "tile.barrier"() {reason = "after tw.clear writes a shared buffer (hazards.mlir:[[#@LINE-1]]), before a load reads a shared buffer (hazards.mlir:[[#@LINE+2]])", scope = "role"}
    // CHECK-NEXT: "tile.load"
    %first = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    %second = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @one_warp_needs_only_its_own_barrier
// CHECK: "tile.barrier"() {{.*}}scope = "warp"
func.func @one_warp_needs_only_its_own_barrier(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 1}
  return
}

// CHECK-LABEL: @other_elements_need_nothing
func.func @other_elements_need_nothing(%n: i64, %fill: f32) {
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.store"(%fill, %b, %n) : (f32, !buffer, i64) -> ()
    %next = "tile.add"(%n, %one) : (i64, i64) -> i64
    %r = "tile.load"(%b, %fill, %next) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @elements_that_may_be_the_same
// CHECK: "tile.barrier"
// CHECK-NEXT: "tile.load"
func.func @elements_that_may_be_the_same(%n: i64, %m: i64, %fill: f32) {
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.store"(%fill, %b, %n) : (f32, !buffer, i64) -> ()
    %r = "tile.load"(%b, %fill, %m) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// Each writer fences before the barrier; storing the unchanged buffer again needs neither. The block outlives the reads.
// CHECK-LABEL: @one_fence_for_each_write
// CHECK: "tile.clear"
// CHECK-NEXT: "tile.proxy_fence"() {{.*}}space = "shared"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"() {queue = "bulk"
// CHECK-NEXT: "tile.wait"() {pending = 0 : i64, {{.*}}until = "bulk_read"}
func.func @one_fence_for_each_write(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    "tile.tma_store"(%b, %x, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// The first barrier also announces the mbarrier. What TMA wrote needs no fence, and no barrier: every thread waits.
// CHECK-LABEL: @a_read_then_a_tma_load
// CHECK: "tile.init_mbarrier"
// CHECK: "tile.load"
// CHECK-NEXT: "tile.proxy_fence"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role"
// CHECK-NEXT: "tile.tma_load"
// CHECK-NEXT: "tile.mbarrier_wait"
// CHECK-NEXT: "tile.load"
func.func @a_read_then_a_tma_load(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    %before = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.tma_load"(%x, %b, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    %after = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// The fence comes after the wait, or the copy could land behind it.
// CHECK-LABEL: @cp_async_then_a_tma_store
// CHECK: "tile.commit"() {queue = "copy"
// CHECK-NEXT: "tile.wait"() {{.*}}until = "copy"
// CHECK-NEXT: "tile.proxy_fence"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"
func.func @cp_async_then_a_tma_store(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.tma_store"(%b, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @each_wait_leaves_the_newer_groups
// CHECK-COUNT-3: "tile.commit"
// CHECK-NEXT: "tile.wait"() {pending = 2
// CHECK-NEXT: "tile.barrier"
// CHECK: "tile.wait"() {pending = 1
// CHECK-NEXT: "tile.barrier"
// CHECK: "tile.wait"() {pending = 0
// CHECK-NEXT: "tile.barrier"
func.func @each_wait_leaves_the_newer_groups(%x: !tensor, %y: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  scf.execute_region no_inline {
    %a = "tile.shared"() : () -> !buffer
    %b = "tile.shared"() : () -> !buffer
    %c = "tile.shared"() : () -> !buffer
    "tile.async_copy"(%x, %a, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.async_copy"(%x, %b, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    "tile.async_copy"(%x, %c, %zero) {vector = 4} : (!tensor, !buffer, i64) -> ()
    %p = "tile.load"(%a, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.store"(%fill, %y, %zero) : (f32, !tensor, i64) -> ()
    %q = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.store"(%fill, %y, %one) : (f32, !tensor, i64) -> ()
    %r = "tile.load"(%c, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @buffers_that_share_bytes
// CHECK: "tile.load"
// CHECK-NEXT: "tile.clear"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.clear"
func.func @buffers_that_share_bytes(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %a = "tile.shared"() {offset = 0} : () -> !buffer
    %apart = "tile.shared"() {offset = 256} : () -> !buffer
    %over = "tile.shared"() {offset = 128} : () -> !buffer
    %r = "tile.load"(%a, %fill, %zero) : (!buffer, f32, i64) -> f32
    "tile.clear"(%apart) : (!buffer) -> ()
    "tile.clear"(%over) : (!buffer) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// Each warp has its own elected thread, so the role's one must hear from them all.
// CHECK-LABEL: @a_load_over_the_buffers_of_warps
// CHECK: "tile.barrier"
// CHECK: "tile.tma_store"
// CHECK-NEXT: "tile.commit"
// CHECK-NEXT: "tile.wait"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role"
// CHECK-NEXT: "tile.tma_load"
// CHECK-NEXT: "tile.mbarrier_wait"
func.func @a_load_over_the_buffers_of_warps(%x: !tensor, %y: !tensor) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  "tile.init_mbarrier"(%landed) : (!tile.mbarrier) -> ()
  "tile.barrier"() {scope = "block"} : () -> ()
  scf.execute_region no_inline {
    %own = "tile.shared"() {offset = 0, per_warp} : () -> !buffer
    %over = "tile.shared"() {offset = 512} : () -> !buffer
    "tile.tma_store"(%own, %y, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    "tile.tma_load"(%x, %over, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// Tiles that give each element to the same warp need only that warp to meet, also in another buffer at the same place.
// CHECK-LABEL: @elements_that_stay_in_their_warps
// CHECK: "tile.store"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "warp"
// CHECK-NEXT: "tile.load"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "warp"
// CHECK-NEXT: "tile.store"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role"
// CHECK-NEXT: "tile.load"
// CHECK-NEXT: "tile.barrier"() {{.*}}scope = "role"
// CHECK-NEXT: "tile.store"
!strided = tensor<128xi32, "reg[2x32@0] lane[32x1@0] warp[2x64@0]">
!paired = tensor<128xi32, "reg[2x1@0] lane[32x2@0] warp[2x64@0]">
!interleaved = tensor<128xi32, "reg[2x64@0] lane[32x1@0] warp[2x32@0]">
!row = memref<128xi32, 3>
func.func @elements_that_stay_in_their_warps(%fill: i32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %first = "tile.shared"() {offset = 0} : () -> !row
    %second = "tile.shared"() {offset = 0} : () -> !row
    %shifted = "tile.shared"() {offset = 256} : () -> !row
    %tile = "tile.arange"() : () -> !strided
    "tile.store"(%tile, %first, %zero) : (!strided, !row, i64) -> ()
    %turned = "tile.load"(%first, %fill, %zero) : (!row, i32, i64) -> !paired
    "tile.store"(%tile, %second, %zero) : (!strided, !row, i64) -> ()
    %crossed = "tile.load"(%second, %fill, %zero) : (!row, i32, i64) -> !interleaved
    "tile.store"(%crossed, %shifted, %zero) : (!interleaved, !row, i64) -> ()
    scf.yield
  } {tile.warps = 2}
  return
}

// Global memory keeps program order: the plain wait lets the store land, and the fence names the global space.
// CHECK-LABEL: @program_order_in_global_memory
// CHECK: "tile.commit"
// CHECK-NEXT: "tile.wait"() {{.*}}until = "bulk"}
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.store"
// CHECK-NEXT: "tile.proxy_fence"() {{.*}}space = "global"
// CHECK-NEXT: "tile.barrier"
// CHECK-NEXT: "tile.tma_load"
// CHECK-NEXT: "tile.mbarrier_wait"
func.func @program_order_in_global_memory(%x: !tensor, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %landed = "tile.mbarrier"() : () -> !tile.mbarrier
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.tma_store"(%b, %x, %zero) {box = array<i64: 64>} : (!buffer, !tensor, i64) -> ()
    "tile.store"(%fill, %x, %zero) : (f32, !tensor, i64) -> ()
    "tile.tma_load"(%x, %b, %landed, %zero) {box = array<i64: 64>} : (!tensor, !buffer, !tile.mbarrier, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @one_thread_keeps_its_own_order
func.func @one_thread_keeps_its_own_order(%x: !tensor, %n: i64, %fill: f32) {
  scf.execute_region no_inline {
    "tile.store"(%fill, %x, %n) : (f32, !tensor, i64) -> ()
    "tile.store"(%fill, %x, %n) : (f32, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// CHECK-LABEL: @what_is_there_is_counted
// CHECK: "tile.barrier"() {scope = "role"}
func.func @what_is_there_is_counted(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  scf.execute_region no_inline {
    %b = "tile.shared"() : () -> !buffer
    "tile.clear"(%b) : (!buffer) -> ()
    "tile.barrier"() {scope = "role"} : () -> ()
    %r = "tile.load"(%b, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}
