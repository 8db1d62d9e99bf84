// RUN: tilewright-opt %s --tile-slice-dots --target=sm_89 | FileCheck %s
!a = tensor<64x272xf16>
!b = memref<272x32xf16, 3>
!c = tensor<64x32xf32>
!out = memref<?x?xf32, strided<[?, 1]>, 1>

// A tile goes through a buffer for each slice, and a buffer is sliced where it lies. The last slice is what is left.
// CHECK-LABEL: @sliced
// CHECK:      "tile.shared"() {label = "operand"} : () -> memref<64x256xf16, 3>
// CHECK:      "tile.subview"{{.*}} -> memref<256x32xf16, 3>
// CHECK-NEXT: %[[FIRST:.*]] = "tile.dot"
// CHECK:      "tile.shared"() {label = "operand"} : () -> memref<64x16xf16, 3>
// CHECK:      value = -256
// CHECK:      "tile.subview"{{.*}} -> memref<16x32xf16, 3>
// CHECK-NEXT: "tile.dot"({{.*}}, %[[FIRST]])
func.func @sliced(%x: f16, %out: !out, %i: i64) attributes {tile.economies = "sliced_dots"} {
  %a = "tile.splat"(%x) : (f16) -> !a
  %b = "tile.shared"() : () -> !b
  %c = "tile.dot"(%a, %b) : (!a, !b) -> !c
  "tile.store"(%c, %out, %i, %i) : (!c, !out, i64, i64) -> ()
  return
}

// CHECK-LABEL: @with_room_to_spare
// CHECK:     "tile.dot"
// CHECK-NOT: "tile.dot"
func.func @with_room_to_spare(%x: f16, %out: !out, %i: i64) {
  %a = "tile.splat"(%x) : (f16) -> !a
  %b = "tile.shared"() : () -> !b
  %c = "tile.dot"(%a, %b) : (!a, !b) -> !c
  "tile.store"(%c, %out, %i, %i) : (!c, !out, i64, i64) -> ()
  return
}
