// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @too_many_parts() attributes {tile.cluster = array<i64: 2, 1, 1>} {
  // expected-error @below {{this buffer does not have one part for each block}}
  // expected-error @below {{and a cluster has 2 block(s)}}
  // expected-error @below {{remedy: make that the first extent, and give it a further axis that is contiguous}}
  %parts = "tile.cluster_shared"() : () -> memref<4x64xf32, 3>
  return
}

// -----

func.func @cleared() attributes {tile.cluster = array<i64: 2, 1, 1>} {
  %parts = "tile.cluster_shared"() : () -> memref<2x64xf32, 3>
  // expected-error @below {{tw.clear cannot use a cluster's buffer}}
  // expected-error @below {{cause: only loads, stores and atomics of tiles and scalars reach other blocks}}
  // expected-error @below {{remedy: go through a tile, with tw.load and tw.store}}
  "tile.clear"(%parts) : (memref<2x64xf32, 3>) -> ()
  return
}
