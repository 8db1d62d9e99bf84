"""A kernel's variants: what tells one from another, in this process and in a bundle, and the code that each has."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING

from tilewright.runtime.built import Built
from tilewright.runtime.guards import fingerprints
from tilewright.runtime.guards.checks import Guards, Versions
from tilewright.runtime.guards.dependencies import guards_for
from tilewright.runtime.launch.launchable import Recent
from tilewright.runtime.options import KernelOptions
from tilewright.runtime.program import Program
from tilewright.runtime.storage import bundle
from tilewright_lowering.interface import Options, Parameter

if TYPE_CHECKING:
    from tilewright.jit.compiler import Source


class NotBundled(LookupError):
    """A launch would have to compile, and a bundle is installed with `strict=True`."""


class Code:
    """The code of one variant, for as long as its guards hold."""

    def __init__(self, guards: Guards, *programs: Program) -> None:
        self.guards = guards
        self.programs = list(programs)  # threads that race to compile it all go on with the first
        self.built: Recent[Built] = Recent()  # by stream


class Translation(Code):
    """Code that is compiled in this process, from this IR, when it is first needed."""

    def __init__(self, source: "Source", guards: Guards) -> None:
        super().__init__(guards)
        self.source = source

    @functools.cached_property
    def written(self) -> set[str]:
        from tilewright.jit import compiler

        return compiler.written_in(self.source)


@dataclass(eq=False)
class Variant:
    """One combination of options, constants and kinds of arguments, under each state of what the kernel reads."""

    function: FunctionType
    kernel_options: KernelOptions
    options: Options
    parameters: tuple[Parameter, ...]
    aliases: Mapping[str, str]

    def __post_init__(self) -> None:
        self.translations: Versions[Translation] = Versions()
        self.bundled: Versions[Code] = Versions()
        self.compiles = 0
        self.was_disturbed = False  # what it reads changed during its last translation

    def guards(self, constants: Mapping[str, object]) -> Guards:
        return guards_for(self.function, list(constants.items()))

    def fingerprints(self, constants: Mapping[str, object], guards: Guards) -> tuple[str, str]:
        """Its key in a bundle. The simulator runs a bundle's code as it is, so a simulation makes no difference."""
        options = self.options.target.name, self.kernel_options.code_key[1:]
        call = fingerprints.fingerprint(self.function, options, constants, self.parameters, self.aliases)
        return call, fingerprints.of_reads(guards)

    def from_bundle(self, constants: Mapping[str, object]) -> Code | None:
        """Its code, if an installed bundle has that."""
        guards = self.guards(constants)
        try:
            call, reads = self.fingerprints(constants, guards)
        except fingerprints.Unportable as error:
            reason = f"{error}, so no bundle can hold it; pass the tensor as an argument"
        else:
            if program := bundle.find(call, reads):
                return self.bundled.add(guards, Code(guards, program.with_constants(constants)))
            reason = bundle.why_missing(call)
        if bundle.is_strict():
            raise NotBundled(f"strict mode forbids compiling {self.describe(constants)}: {reason}")
        return None

    def describe(self, constants: Mapping[str, object]) -> str:
        """As a call. What a kernel has captured follows its parameters."""
        texts = {name: _short(value) for name, value in constants.items() if value is not None}
        texts |= {each.name: _kind(each) for each in self.parameters} | dict(self.aliases)
        texts = {name: texts[name] for name in self.function.__code__.co_varnames if name in texts}
        cells = zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True)
        texts |= {name: _short(value) for name, cell in cells for value in fingerprints.contents(cell)}
        arguments = ", ".join(f"{name}={text}" for name, text in texts.items())
        return f"{self.function.__name__}({arguments}) for {self.options.target.name}"


def _short(value: object) -> str:
    return getattr(value, "__name__", None) or fingerprints.without_addresses(repr(value))


def _kind(parameter: Parameter) -> str:
    """The unit-stride axis is shown as `::1`."""
    if not parameter.rank:
        return parameter.dtype.name
    axes = ",".join("::1" if axis == parameter.unit_axis else ":" for axis in range(parameter.rank))
    return f"{'' if parameter.aligned else 'unaligned '}{parameter.dtype.name}[{axes}]"
