"""tilewright-opt, as on a machine that has no libdevice."""

from tilewright_lowering import toolkit
from tilewright_lowering.opt import main

toolkit.libdevice_path = lambda: None
main(prog_name="tilewright-opt")
