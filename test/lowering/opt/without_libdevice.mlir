// RUN: %python %S/Inputs/without_libdevice.py %s --convert-tile-to-nvgpu --split-input-file --verify-diagnostics

// expected-error @below {{libdevice was not found}}
func.func @needs_it(%x: f32) attributes {tile.warps = 1} {
  %y = "tile.erf"(%x) : (f32) -> f32
  return
}

// -----

func.func @does_without(%x: f32) attributes {tile.warps = 1} {
  %y = "tile.neg"(%x) : (f32) -> f32
  return
}
