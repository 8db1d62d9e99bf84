"""tilewright-opt, as on a machine that has no libdevice."""

from tilewright_lowering.opt import main
from tilewright_lowering.support import toolkit

toolkit.libdevice_path = lambda: None
main(prog_name="tilewright-opt")
