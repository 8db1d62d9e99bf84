"""A Griffe extension that documents `name = traceable(function)` as that function, with its signature and docstring."""

from griffe import Alias, Attribute, ExprCall, Extension, Module


class Traceable(Extension):
    def on_module_members(self, *, mod: Module, **_: object) -> None:
        for name, member in list(mod.members.items()):
            call = member.value if isinstance(member, Attribute) else None
            if isinstance(call, ExprCall) and str(call.function) == "traceable":
                mod.set_member(name, Alias(name, call.arguments[0].canonical_path))
