// A faulty part is reported at its line in the file, and does not stop the others.
// RUN: not tilewright-opt %s --split-input-file 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR < %t

// CHECK: func.func @first
func.func @first() {
  return
}

// -----

// CHECK-NOT: @second
func.func @second() {
  //      ERROR: split_input_file.mlir:[[#@LINE+5]]:12: error: there is no axis 3
  // ERROR-NEXT: | %block = "tile.block_id"
  // ERROR-NEXT: ^
  // ERROR-NEXT: cause: the rank is 3
  // ERROR-NEXT: remedy: name an axis from 0 to 2
  %block = "tile.block_id"() {axis = 3 : i64} : () -> i64
  return
}

// -----

// CHECK: {{^}}// -----
// CHECK: func.func @first
func.func @first() {
  return
}
