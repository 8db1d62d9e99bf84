"""Turns one parsed instruction into a closure, through the handler that its family registered.

A handler consumes modifiers and operands from a `Decoder`. Whatever it leaves is refused, so an instruction is never
run with part of its meaning ignored.

In a batch, `read` gives one value per lane, and forks the batch if its clusters disagree. A handler whose arithmetic
broadcasts over a leading axis uses `read_each` for its data, as `compute`, `read_bytes` and `read_registers` do.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tilewright.sim.batch import Array, Diverged, Shared
from tilewright.sim.instructions.accessors import (
    Writer,
    address_reader,
    agreed_reader,
    constant_reader,
    register_reader,
    register_writer,
    side_by_side,
    stacked,
)
from tilewright.sim.instructions.polling import Poll
from tilewright.sim.lanes import WARP, WARP_BITS, WIDTH, lanes_of
from tilewright.sim.machine.special_registers import is_timer, special_register
from tilewright.sim.machine.state import Gate, Reader, Step, Warpgroup
from tilewright.sim.ptx.layout import Symbol
from tilewright.sim.ptx.names import Frame, Register
from tilewright.sim.ptx.scalars import BITS, DTYPES, FLOATS, INTEGERS, UNSIGNED, literal_bytes
from tilewright.sim.ptx.syntax import Address, FloatBits, Instruction, Name, Operand, Pair, Vector
from tilewright.sim.report import SimulationError, Site, refusal

Handler: TypeAlias = Callable[["Decoder"], Step]

SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)
SCOPES = ("cta", "cluster", "gpu", "sys")
SINK = Name("_")
_LITERALS = (int, float, FloatBits)

_HANDLERS: dict[tuple[str, bool], Handler] = {}


def instruction(*names: str, floats: bool | None = None) -> Callable[[Handler], Handler]:
    """Registers the handler of some opcodes; with `floats`, of their float or their integer forms only."""

    def register(handler: Handler) -> Handler:
        for name in names:
            for is_float in (False, True) if floats is None else (floats,):
                _HANDLERS[name, is_float] = handler
        return handler

    return register


@lru_cache(maxsize=4096)
def _find_handler(opcode: str) -> tuple[Handler | None, str, list[str]]:
    parts = opcode.split(".")
    is_float = any(part in FLOATS for part in parts)
    for length in range(min(len(parts), 5), 0, -1):
        name = ".".join(parts[:length])
        if (name, is_float) in _HANDLERS:
            return _HANDLERS[name, is_float], name, parts[length:]
    return None, opcode, []


class Decoder(Shared):
    def __init__(self, parsed: Instruction, frame: Frame, site: Site) -> None:
        self.parsed, self.frame, self.site = parsed, frame, site
        self.operands = parsed.operands
        self._handler, self.name, modifiers = _find_handler(parsed.opcode)
        self._modifiers = list(modifiers)
        self.gate: Gate | None = None
        self.offer: Reader | None = None  # what a shuffle shows to the other lanes
        self.ends_segment = False
        self.targets: list[int] = []  # positions that it may jump to; rewritten as segment numbers before it runs
        self.falls_through = True
        self.space: str | None = None  # of its last address operand
        self.poll: Poll | None = None
        self.is_pure = False  # each lane's results follow from its operands, and it has no other effect
        self.agreed: list[int] = []  # registers in which the clusters of a batch must agree
        self.is_batchable = True  # otherwise the kernel's clusters all run singly

    def decode(self) -> Step:
        if self._handler is None:
            raise self.unsupported("the simulator does not know this instruction")
        step = self._handler(self)
        if self._modifiers:
            raise self.unsupported(f"the modifier .{self._modifiers[0]} is not supported here")
        return step

    def error(self, cause: str, remedy: str = "check the instruction against the PTX ISA") -> SimulationError:
        return refusal(self.site.line, f"{self.parsed.opcode}: {cause}", remedy)

    def unsupported(self, cause: str) -> SimulationError:
        return self.error(cause, "check its spelling, or see docs/simulator.md for the instructions that run")

    # Modifiers

    def take(self, *choices: str) -> str | None:
        for modifier in self._modifiers:
            if modifier in choices:
                self._modifiers.remove(modifier)
                return modifier
        return None

    def flag(self, name: str) -> bool:
        return self.take(name) is not None

    def need(self, *choices: str) -> str:
        if (found := self.take(*choices)) is None:
            raise self.unsupported("expected one of " + ", ".join(f".{choice}" for choice in choices))
        return found

    def match(self, pattern: str) -> re.Match[str] | None:
        for modifier in self._modifiers:
            if found := re.fullmatch(pattern, modifier):
                self._modifiers.remove(modifier)
                return found
        return None

    def need_match(self, pattern: str, what: str) -> re.Match[str]:
        if (found := self.match(pattern)) is None:
            raise self.unsupported(f"expected {what}")
        return found

    def skip_cache_hints(self) -> int:
        """Drops the modifiers that only tune caches, and returns how many operands came with them."""
        has_policy = self.flag("L2::cache_hint")
        while self.match(r"L[12]::(evict_\w+|no_allocate|\d+B)"):
            pass
        return int(has_policy)

    def vector_type(self) -> tuple[str, int]:
        """The element type, and how many elements `.v2`, `.v4` or `.v8` asks for."""
        return self.need(*BITS, "b128", *INTEGERS, *FLOATS), int((self.take("v2", "v4", "v8") or "v1")[1])

    def need_target(self, lowest: int, highest: int = 999) -> None:
        module = self.frame.names.module
        if not lowest <= module.sm <= highest:
            cause = f"{module.target} does not have this instruction"
            raise self.error(cause, f"it needs a target such as sm_{lowest}a")

    # Operands

    def expect(self, *counts: int) -> tuple[Operand, ...]:
        if len(self.operands) not in counts:
            raise self.error(f"expected {' or '.join(map(str, counts))} operands but found {len(self.operands)}")
        return self.operands

    def literal(self, operand: Operand, allowed: Sequence[int]) -> int:
        if not isinstance(operand, int) or operand not in allowed:
            span = f"from {allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else f"among {list(allowed)}"
            raise self.error(f"expected a literal {span}")
        return operand

    def items(self, operand: Operand, count: int | None = None) -> tuple[Operand, ...]:
        items = operand.items if isinstance(operand, Vector) else (operand,)
        if count is not None and len(items) != count:
            raise self.error(f"expected {count} registers in braces but found {len(items)}")
        return items

    def pair(self, operand: Operand) -> tuple[Operand, Operand]:
        return (operand.first, operand.second) if isinstance(operand, Pair) else (operand, SINK)

    def lookup(self, name: Name) -> Register | Symbol | None:
        return self.frame.lookup(name.text, self.parsed.scope)

    def register(self, operand: Operand) -> Register:
        if not isinstance(operand, Name) or operand.offset:
            raise self.error("expected a register")
        found = self.lookup(operand)
        if not isinstance(found, Register):
            raise self._undeclared(operand)
        return found

    def is_predicate(self, operand: Operand) -> bool:
        return isinstance(operand, Name) and isinstance(found := self.lookup(operand), Register) and found.is_predicate

    def read(self, operand: Operand, type_name: str, *, may_truncate: bool = False) -> Reader:
        return self._read(operand, type_name, may_truncate, may_vary=False)

    def read_each(self, operand: Operand, type_name: str, *, may_truncate: bool = False) -> Reader:
        return self._read(operand, type_name, may_truncate, may_vary=True)

    def _read(self, operand: Operand, type_name: str, may_truncate: bool, may_vary: bool) -> Reader:
        if isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if isinstance(operand, _LITERALS):
            try:
                return constant_reader(literal_bytes(operand, type_name), type_name)
            except (ValueError, OverflowError) as error:
                raise self.error(str(error)) from None
        if not isinstance(operand, Name) or (operand.negated and type_name != "pred"):
            raise self.error("expected a register or a literal")
        found, dtype = self.lookup(operand), DTYPES[type_name]
        if operand.offset and not isinstance(found, Symbol):
            if type_name not in (*BITS, *INTEGERS):
                raise self.error(f"a constant is added to a .{type_name} operand", "compute the sum in a register")
            base = self._read(Name(operand.text), type_name, may_truncate, may_vary)
            addend = np.uint64(operand.offset % (1 << 64)).astype(dtype)
            return lambda group: base(group) + addend
        if isinstance(found, Register):
            self._check_size(operand, found, type_name, may_truncate)
            self.site.reads.append(found.slot)
            if not may_vary:
                self.agreed.append(found.slot)
            return (register_reader if may_vary else agreed_reader)(found.slot, found.size, type_name, operand.negated)
        if type_name == "b128":
            raise self._undeclared(operand)
        if isinstance(found, Symbol):
            address = address_reader(found, operand.offset)
            return lambda group: address(group).astype(UNSIGNED[dtype.itemsize]).view(dtype)
        if special := special_register(operand.text):
            self.frame.names.layout.uses_reserved_shared |= operand.text.startswith("%reserved_smem")
            self.is_batchable &= may_vary and not is_timer(operand.text)
            return lambda group: special(group).astype(dtype)
        raise self._undeclared(operand)

    def write(self, operand: Operand, type_name: str, *, may_extend: bool = False) -> Writer:
        if isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if isinstance(operand, Name) and operand.text == SINK.text:
            return lambda group, value: None
        register = self.register(operand)
        self._check_size(operand, register, type_name, may_extend)
        self.site.writes.append(register.slot)
        return register_writer(register.slot, register.size, type_name)

    def read_registers(self, operand: Operand, type_name: str, count: int) -> Reader:
        """Reads `count` registers as one array with a row for each, in which a batch's lanes lie end to end."""
        readers = [self.read_each(item, type_name) for item in self.items(operand, count)]
        return lambda group: stacked([read(group) for read in readers], group.cluster.shape)

    def write_registers(self, operand: Operand, type_name: str, count: int) -> Writer:
        writers = [self.write(item, type_name) for item in self.items(operand, count)]

        def write(group: Warpgroup, rows: Array) -> None:
            for writer, row in zip(writers, rows.reshape(count, *group.cluster.shape, WIDTH), strict=True):
                writer(group, row)

        return write

    def read_bytes(self, operand: Operand, type_name: str, count: int) -> Reader:
        """Reads `count` registers as one row of bytes per lane."""
        readers = [self.read_each(item, type_name, may_truncate=True) for item in self.items(operand, count)]
        return lambda group: side_by_side([read(group) for read in readers])

    def write_bytes(self, operand: Operand, type_name: str, count: int) -> Writer:
        writers = [self.write(item, type_name, may_extend=True) for item in self.items(operand, count)]
        dtype = DTYPES[type_name]

        def write(group: Warpgroup, rows: Array) -> None:
            columns = rows.view(dtype)
            for position, writer in enumerate(writers):
                writer(group, np.ascontiguousarray(columns[..., position]))

        return write

    def address(self, operand: Operand, space: str | None, *, may_vary: bool = False) -> tuple[Reader, str | None]:
        """Reads `[base+offset]` as int64, and gives the space it is in: a variable's own, if the base names one.

        With `may_vary`, each cluster of a batch may have its own global or generic addresses.
        """
        read, self.space = self._address(operand, space, may_vary)
        return read, self.space

    def _address(self, operand: Operand, space: str | None, may_vary: bool) -> tuple[Reader, str | None]:
        if not isinstance(operand, Address):
            raise self.error("expected an address in square brackets")
        space = {"shared::cta": "shared", "param::entry": "param", "param::func": "param"}.get(space or "", space)
        if operand.base is None:
            return self.read(operand.offset, "s64"), space
        found = self.lookup(operand.base)
        if isinstance(found, Symbol):
            if space and not space.startswith(found.variable.space):
                raise self.error(f"{operand.base.text} is in the .{found.variable.space} space, not .{space}")
            return address_reader(found, operand.offset), space if space == "shared::cluster" else found.space
        size, offset = self.register(operand.base).size, np.uint64(operand.offset % (1 << 64)).astype(np.int64)
        base = self._read(operand.base, "s64" if size == 8 else "u32", False, may_vary and space in (None, "global"))
        if size == 8 and space in (None, "global"):
            return (lambda group: base(group) + offset) if offset else base, space
        return (lambda group: (base(group) + offset) & 0xFFFFFFFF), space

    def compute(self, function: Callable[..., Array], result: str, *sources: str) -> Step:
        """The step for `d = function(a, b, ...)`, with operands of the given types, over which it broadcasts."""
        destination, *operands = self.expect(1 + len(sources))
        self.is_pure = True
        readers = [self.read_each(operand, name) for operand, name in zip(operands, sources, strict=True)]
        write = self.write(destination, result)
        match readers:
            case [a]:
                return lambda group: write(group, function(a(group)))
            case [a, b]:
                return lambda group: write(group, function(a(group), b(group)))
            case [a, b, c]:
                return lambda group: write(group, function(a(group), b(group), c(group)))
        return lambda group: write(group, function(*[read(group) for read in readers]))

    # Control

    def gather_members(self, members: Reader) -> None:
        """Holds each lane until the lanes of its member mask have arrived or exited."""
        site = self.site

        def gate(group: Warpgroup, arrived: int) -> int:
            absent, free = group.live & ~arrived, group.exchanged[site][0] if site in group.exchanged else 0
            for warp in lanes_of(arrived).warps():
                if not absent & warp.whole_warps:
                    free |= warp.bits
                    continue
                for part, (mask,) in warp.by_value(members(group)):
                    free |= 0 if absent & mask << part.first // WARP * WARP else part.bits
            return free

        self.gate = gate

    def gather_warp(self) -> None:
        self.gate = lambda group, here: sum(here & warp for warp in WARP_BITS if not group.live & warp & ~here)

    def gather_warpgroup(self) -> None:
        self.gate = lambda group, here: here if here == group.live else 0

    def aligned(self, step: Step) -> Step:
        """Makes `step` a `.sync.aligned` instruction, which needs all 32 lanes of each warp that runs it."""
        self.need("sync")
        self.need("aligned")
        self.gather_warp()
        site, self.is_pure = self.site, False

        def checked(group: Warpgroup) -> None:
            if group.lanes.bits != group.lanes.whole_warps:
                group.fault("invalid", site, "only part of the warp executes it", "all 32 lanes must")
            step(group)

        return checked

    def singly(self, step: Step) -> Step:
        """Makes a batch fork into single clusters before it runs `step`."""

        def alone(group: Warpgroup) -> None:
            if group.cluster.is_batch:
                raise Diverged(group.cluster.numbers)
            step(group)

        return alone

    def _undeclared(self, name: Name) -> SimulationError:
        if name.text in self.frame.names.module.functions:
            return self.error(f"it takes the address of the function {name.text}", "call the function by name")
        return self.error(f"{name.text} is not a declared register", "declare it with .reg")

    def _check_size(self, operand: Operand, register: Register, type_name: str, may_be_wider: bool) -> None:
        size = DTYPES[type_name].itemsize
        fits = register.size == size or (may_be_wider and size < register.size < 16)
        if not fits or register.is_predicate != (type_name == "pred"):
            assert isinstance(operand, Name)
            raise self.error(f"{operand.text} is a .{register.type} register, which cannot be used as .{type_name}")
