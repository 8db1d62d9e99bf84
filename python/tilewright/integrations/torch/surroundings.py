"""What Dynamo must know of the Python values that a kernel reads: globals, closures, and all that they lead to."""

from torch._dynamo.guards import Guard, GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import NewGlobalVariable, PythonModuleVariable

from tilewright.runtime.guards.checks import Guards
from tilewright.runtime.guards.dependencies import Footprint


def recompile_on_change(guards: Guards, kernel: str) -> None:
    """The op follows a change by itself, but a CUDA graph replays without it, and the kernel may write elsewhere."""

    def kernel_surroundings(builder: GuardBuilder, guard: Guard) -> None:
        builder.guard_manager.root.add_lambda_guard(
            lambda _: guards.changed() is None, [f"the Python values that the kernel {kernel} reads"], guard.user_stack
        )

    if guards.all:
        install_guard(GlobalStateSource().make_guard(kernel_surroundings))


def has_deferred_write(footprint: Footprint) -> bool:
    """Dynamo makes the traced code's assignments only after the graph has run, too late for a kernel in it."""
    effects = InstructionTranslator.current_tx().output.side_effects
    for identity, variable in effects.id_to_variable.items():
        is_read = identity in footprint.objects
        if names := effects.store_attr_mutations.get(variable):
            is_global = isinstance(variable, NewGlobalVariable | PythonModuleVariable)
            if (is_read or is_global) and not {"cell_contents", *footprint.names}.isdisjoint(names):
                return True
        elif is_read and effects.is_modified(variable):
            return True
    return False
