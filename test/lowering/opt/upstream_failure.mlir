// RUN: tilewright-opt %s --transform-interpreter --verify-diagnostics

// expected-error @below {{could not find a nested named sequence}}
// expected-error @below {{cause: MLIR's pass 'transform-interpreter' cannot take this IR}}
module {
}
