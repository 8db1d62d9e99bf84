// RUN: tilewright-opt %s --tile-verify --tile-canonicalize | tilewright-opt | FileCheck %s

// Equal messages are neither merged nor dropped; a field that nothing shows is.
// CHECK-LABEL: func.func @messages(
func.func @messages(%n: i64, %x: f32, %ok: i1) {
  %unused = "tile.field"(%ok) : (i1) -> !tile.field
  // CHECK-NEXT: "tile.field"(%arg0) {style = "#x"} : (i64) -> !tile.field
  %a = "tile.field"(%n) {style = "#x"} : (i64) -> !tile.field
  // CHECK-NEXT: "tile.field"(%arg1) : (f32) -> !tile.field
  %b = "tile.field"(%x) : (f32) -> !tile.field
  // CHECK-NEXT: "tile.print"({{.*}}) {message = "{} and {}"} : (!tile.field, !tile.field) -> ()
  "tile.print"(%a, %b) {message = "{} and {}"} : (!tile.field, !tile.field) -> ()
  // CHECK-NEXT: "tile.assert"(%arg2) : (i1) -> ()
  "tile.assert"(%ok) : (i1) -> ()
  // CHECK-NEXT: "tile.assert"(%arg2) : (i1) -> ()
  "tile.assert"(%ok) : (i1) -> ()
  // CHECK-NEXT: "tile.check_multiple"(%arg0) {factor = 16 : i64} : (i64) -> ()
  "tile.check_multiple"(%n) {factor = 16} : (i64) -> ()
  return
}
