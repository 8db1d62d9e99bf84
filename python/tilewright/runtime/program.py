"""A compiled kernel as the runtime holds it: PTX, assembled and loaded when it is first needed."""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

from tilewright.runtime import devices, simulation
from tilewright.runtime.launch.grids import Grids
from tilewright_dialect.errors import SourceLine
from tilewright_dialect.targets import Capability, Target, sm_name, target_for
from tilewright_lowering.interface import Compiled

if TYPE_CHECKING:
    from tilewright.runtime.assembler import Assembly
    from tilewright.runtime.driver import Function


class TooLarge(ValueError):
    """The kernel fits its target, and not this GPU."""


@dataclass(eq=False)
class Program:
    name: str
    compiled: Compiled
    target: Target
    where: SourceLine
    ir_at: Callable[[str], str]  # the IR after a stage; it may need the compiler
    constants: Mapping[str, object] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # arguments that are the same tensor as a parameter
    is_debug: bool = False  # it was lowered with `wait_timeout`
    saved: "Assembly | None" = None  # it was loaded from a file, and must do without ptxas
    checked: Callable[[], Compiled] | None = None  # for the simulator, if `compiled` has promises that it does not test
    in_order: Callable[[], Compiled] | None = None  # for when `ptxas` cannot follow the schedule of `compiled`

    def __post_init__(self) -> None:
        self.assembled_for = functools.cache(self._assemble)
        self.loaded_on = functools.cache(self._load)
        self.grids_on = functools.cache(self._grids)
        self._copies = WeakSet([self])

    def with_constants(self, constants: Mapping[str, object]) -> Self:
        """For other constants that gave the same IR. The two are assembled and loaded once between them."""
        other = copy.copy(self)
        other.constants, other.grids_on = constants, functools.cache(other._grids)
        self._copies.add(other)
        return other

    def _grids(self, device: int) -> Grids:
        def resident_clusters() -> int:
            return simulation.RESIDENT_CLUSTERS if device < 0 else self.loaded_on(device).resident_clusters

        compiled = self.compiled
        default = resident_clusters if compiled.persistent else None
        most = resident_clusters if compiled.cooperative and device >= 0 else None  # the simulator finds the deadlock
        return Grids(self.name, self.constants, compiled.cluster, default, most)

    def _assemble(self, architecture: str) -> "Assembly":
        if self.saved:
            return self.saved
        from tilewright.runtime.assembler import assemble

        return assemble(self.compiled.ptx, architecture, self.where, self._give_up_the_schedule)

    def _give_up_the_schedule(self) -> str | None:
        """Gives the new PTX, if there is any that the launches prepared so far also suit."""
        if not self.in_order:
            return None
        own, other = self.compiled, self.in_order()
        plainer = replace(own, ptx=other.ptx, explanation=other.explanation)
        if plainer != replace(other, parameters=own.parameters):
            return None
        for program in self._copies:
            program.compiled = plainer
        return plainer.ptx

    def _load(self, ordinal: int) -> "Function":
        from tilewright.runtime import driver

        device = driver.device(ordinal)
        card = f"GPU {ordinal} is an {sm_name(device.capability)}"
        if not self.target.runs_on(device.capability):
            best = devices.best_target(device.capability, device.shared_bytes)
            remedy = f"compile it for {best.name}, as leaving target= out does, or " if best else ""
            raise ValueError(
                f"{self.name} was built for {self.target.name}, and {card}; {remedy}run it inside `with tw.simulate():`"
            )
        if self.compiled.shared_bytes > device.shared_bytes:
            raise TooLarge(
                f"{self.name} needs {self.compiled.shared_bytes} bytes of shared memory, and {card} with "
                f"{device.shared_bytes} for a block; use smaller tiles or fewer stages"
            )
        return driver.Function(device, self.compiled, self._image_for(device.capability))

    def _image_for(self, card: Capability) -> bytes:
        """A cubin, or else PTX for the driver to assemble: it knows its GPU, which `ptxas` may be too old to."""
        if card == self.target.capability or not self.target.is_portable:
            return self.assembled_for(self.target.name).cubin
        if self.saved or not target_for(card):
            return self.compiled.ptx.encode() + b"\0"
        return self.assembled_for(sm_name(card)).cubin
