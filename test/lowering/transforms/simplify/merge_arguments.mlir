// RUN: tilewright-opt %s --split-input-file --verify-diagnostics --tile-merge-arguments | FileCheck %s

// CHECK-LABEL: func.func @twice(
// CHECK-SAME:  %arg0: memref<?xf32, 1> {tile.name = "arg0"}, %arg1: memref<?xf32, 1> {tile.name = "arg2"})
// CHECK-NEXT:  "tile.clear"(%arg0)
// CHECK-NEXT:  "tile.clear"(%arg1)
func.func @twice(%x: memref<?xf32, 1>, %again: memref<?xf32, 1> {tile.same_as = 0}, %other: memref<?xf32, 1>) {
  "tile.clear"(%again) : (memref<?xf32, 1>) -> ()
  "tile.clear"(%other) : (memref<?xf32, 1>) -> ()
  return
}

// -----

// expected-error @below {{tile.same_as of argument 1 names no tensor like it}}
func.func @another_type(%x: memref<?xf32, 1>, %y: memref<?xf16, 1> {tile.same_as = 0}) {
  return
}

// -----

// expected-error @below {{tile.same_as of argument 1 names no tensor like it}}
func.func @by_name(%x: memref<?xf32, 1>, %y: memref<?xf32, 1> {tile.same_as = "x"}) {
  return
}
