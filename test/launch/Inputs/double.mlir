!tensor = memref<?xf32, strided<[1]>, 1>
!values = tensor<64xf32>

module attributes {tile.version = 1} {
  func.func @double_values(%source: !tensor {tile.name = "source"}, %target: !tensor {tile.name = "target"}) {
    %size = "tile.constant"() {value = 64} : () -> i64
    %fill = "tile.constant"() {value = -1.0 : f32} : () -> f32
    %block = "tile.block_id"() {axis = 0} : () -> i64
    %start = "tile.mul"(%block, %size) : (i64, i64) -> i64
    %once = "tile.load"(%source, %fill, %start) : (!tensor, f32, i64) -> !values
    %twice = "tile.add"(%once, %once) : (!values, !values) -> !values
    "tile.store"(%twice, %target, %start) : (!values, !tensor, i64) -> ()
    return
  }
}

// Across the blocks' border, then past the end of the source (66), then past the end of the target (68).
// CHECK: [124.0, 126.0, 128.0, 130.0, -2.0, -2.0, 7.0, 7.0]
