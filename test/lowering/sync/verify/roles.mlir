// RUN: tilewright-opt %s --tile-verify-sync --split-input-file --verify-diagnostics
!buffer = memref<64xf32, 3>

func.func @apart_in_space(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %common = "tile.shared"() : () -> !buffer
  scf.execute_region no_inline {
    "tile.store"(%fill, %common, %zero) : (f32, !buffer, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    "tile.store"(%fill, %common, %one) : (f32, !buffer, i64) -> ()
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @apart_in_time(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %common = "tile.shared"() : () -> !buffer
  scf.execute_region no_inline {
    "tile.clear"(%common) : (!buffer) -> ()
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    "tile.rendezvous"() {id = 0} : () -> ()
    %r = "tile.load"(%common, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @not_apart(%fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %common = "tile.shared"() : () -> !buffer
  scf.execute_region no_inline {
    "tile.clear"(%common) : (!buffer) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    // expected-error @below {{refuted: two roles use a shared buffer at the same time}}
    // expected-error @below {{remedy: hand the data over in a tw.ring}}
    %r = "tile.load"(%common, %fill, %zero) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @perhaps_not_apart(%n: i64, %m: i64, %fill: f32) {
  %common = "tile.shared"() : () -> !buffer
  scf.execute_region no_inline {
    "tile.store"(%fill, %common, %n) : (f32, !buffer, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    // expected-error @below {{undecided: two roles may use a shared buffer at the same time}}
    %r = "tile.load"(%common, %fill, %m) : (!buffer, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!buffer = memref<64xf32, 3>

func.func @the_next_iteration_is_not_apart(%n: i64, %fill: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i64
  %one = "tile.constant"() {value = 1} : () -> i64
  %common = "tile.shared"() : () -> !buffer
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      "tile.clear"(%common) : (!buffer) -> ()
      "tile.barrier"() {scope = "warp"} : () -> ()
      "tile.rendezvous"() {id = 0} : () -> ()
    }
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    scf.for %i = %zero to %n step %one : i64 {
      "tile.rendezvous"() {id = 0} : () -> ()
      // expected-error @below {{refuted: two roles use a shared buffer at the same time}}
      %r = "tile.load"(%common, %fill, %zero) : (!buffer, f32, i64) -> f32
    }
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>

func.func @global_memory_is_the_authors_to_divide(%x: !tensor, %n: i64, %m: i64, %fill: f32) {
  scf.execute_region no_inline {
    "tile.store"(%fill, %x, %n) : (f32, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    %r = "tile.load"(%x, %fill, %m) : (!tensor, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

!tensor = memref<?xf32, strided<[1]>, 1>

func.func @unless_it_is_surely_not_divided(%x: !tensor, %n: i64, %fill: f32) {
  scf.execute_region no_inline {
    "tile.store"(%fill, %x, %n) : (f32, !tensor, i64) -> ()
    scf.yield
  } {tile.warps = 1}
  scf.execute_region no_inline {
    // expected-error @below {{refuted: two roles use 'arg0' at the same time}}
    %r = "tile.load"(%x, %fill, %n) : (!tensor, f32, i64) -> f32
    scf.yield
  } {tile.warps = 4}
  return
}

// -----

func.func @one_role_does_not_meet() {
  scf.execute_region no_inline {
    "tile.rendezvous"() {id = 0} : () -> ()
    scf.yield
  } {tile.warps = 1}
  // expected-error @below {{refuted: the roles do not all meet at the same places}}
  scf.execute_region no_inline {
    
    scf.yield
  } {tile.warps = 4}
  return
}
