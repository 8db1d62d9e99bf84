// RUN: tilewright-opt %s --tile-verify --tile-canonicalize | tilewright-opt | FileCheck %s
!records = memref<?xi32, strided<[1]>, 1>

// Equal probes are neither merged nor dropped.
// CHECK-LABEL: func.func @probes(
func.func @probes(%records: !records, %step: i64) {
  // CHECK-NEXT: "tile.start_probes"(%arg0, %arg1) {role = 0 : i64}
  "tile.start_probes"(%records, %step) {role = 0} : (!records, i64) -> ()
  // CHECK-NEXT: "tile.probe"(%arg0) {phase = 3 : i64}
  "tile.probe"(%records) {phase = 3} : (!records) -> ()
  // CHECK-NEXT: "tile.probe"(%arg0) {phase = 3 : i64}
  "tile.probe"(%records) {phase = 3} : (!records) -> ()
  // CHECK-NEXT: "tile.end_probes"(%arg0)
  "tile.end_probes"(%records) : (!records) -> ()
  return
}
