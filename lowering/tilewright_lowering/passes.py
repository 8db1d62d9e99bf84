"""The registry of passes, and their place in MLIR's pass manager."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir
from mlir.passmanager import PassManager

from tilewright_dialect.definition import OPS, Op
from tilewright_dialect.structure import Kernel, nested_in
from tilewright_lowering.interface import Options

ModulePass = Callable[[ir.Operation, Options], None]
KernelPass = Callable[[Kernel, Options], None]


@dataclass(frozen=True)
class Pass:
    name: str
    description: str
    run: ModulePass

    def add_to(self, manager: PassManager, options: Options) -> None:
        def run(module: ir.OpView, _: object) -> None:
            with module.context, module.location:
                self.run(module.operation, options)

        manager.add(run, name=self.name, argument=self.name)


PASSES: dict[str, Pass] = {}


def module_pass(name: str) -> Callable[[ModulePass], ModulePass]:
    """Registers a pass under `name`. Its docstring is its reference entry."""

    def register(run: ModulePass) -> ModulePass:
        PASSES[name] = Pass(name, inspect.getdoc(run) or "", run)
        return run

    return register


def kernel_pass(name: str, only_with: type[Op] | None = None) -> Callable[[KernelPass], KernelPass]:
    """Registers a pass that runs on each kernel of the module, or on each that has an op of the kind `only_with`."""
    names = {each for each, declared in OPS.items() if only_with and issubclass(declared, only_with)}

    def register(run: KernelPass) -> KernelPass:
        def on_each_kernel(module: ir.Operation, options: Options) -> None:
            for kernel in Kernel.all_in(module):
                if not names or any(each.name in names for each in nested_in(kernel.body)):
                    with kernel.operation.location:
                        run(kernel, options)

        PASSES[name] = Pass(name, inspect.getdoc(run) or "", on_each_kernel)
        return run

    return register
