"""`tilewright-opt` with passes that fail in each way that a pass can, and one that shows its options."""

import os

from mlir import ir

from tilewright_lowering.opt import main
from tilewright_lowering.passes import module_pass


@module_pass("probe-options")
def show_options(module, options):
    shown = f"{options.target.name} hints={options.check_hints} timeout={options.wait_timeout}"
    module.attributes["probe.options"] = ir.StringAttr.get(shown)


@module_pass("probe-raise")
def raise_an_exception(module, options):
    raise KeyError("lost value")


@module_pass("probe-abort")
def abort_the_process(module, options):
    os.abort()


@module_pass("probe-break")
def leave_invalid_ir(module, options):
    for function in module.regions[0].blocks[0]:
        function.regions[0].blocks[0].operations[0].erase()


main()
