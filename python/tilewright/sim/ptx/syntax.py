"""The parsed form of a PTX module."""

from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable, label or function; `!p` is negated and `table+8` has an offset."""

    text: str
    negated: bool = False
    offset: int = 0


@dataclass(frozen=True, slots=True)
class FloatBits:
    """A float written as its bit pattern: `0f3F800000` or `0d3FF0000000000000`."""

    bits: int
    size: int


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`, or the `(a, b)` of a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """The two results of `a|b`."""

    first: "Operand"
    second: "Operand"


@dataclass(frozen=True, slots=True)
class Address:
    """`[base+offset]`, or a tensor copy's `[map, {x, y}]`."""

    base: Name | None
    offset: int
    coordinates: tuple["Operand", ...] = ()


Operand: TypeAlias = Name | int | float | FloatBits | Vector | Pair | Address


@dataclass(eq=False, slots=True)
class Variable:
    """A declaration in a state space. An array of unstated length has `size` 0."""

    line: int
    name: str
    space: str
    type: str
    size: int
    align: int
    is_array: bool = False
    initializer: str | None = None


@dataclass(eq=False, slots=True)
class Scope:
    """The names that one pair of braces declares. Labels map to positions in the function's body."""

    parent: "Scope | None"
    registers: dict[str, str] = field(default_factory=dict)
    register_ranges: dict[str, tuple[int, str]] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    branch_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class SourceLine:
    """A `.loc` directive. `caller` is where the code was inlined."""

    file: int
    line: int
    caller: "SourceLine | None"


@dataclass(eq=False, slots=True)
class Instruction:
    line: int
    opcode: str
    operands: tuple[Operand, ...]
    guard: Name | None
    scope: Scope
    source: SourceLine | None
    used_bytes: int = -1  # a bit for each byte of a load that matters, from a `used_bytes_mask` pragma


@dataclass(eq=False)
class Function:
    """A kernel or a device function. `directives` holds `.reqntid` and its like, without the dot."""

    line: int
    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]
    scope: Scope
    body: list[Instruction] = field(default_factory=list)


@dataclass(eq=False)
class Module:
    target: str = ""
    scope: Scope = field(default_factory=lambda: Scope(None))
    functions: dict[str, Function] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    @property
    def sm(self) -> int:
        """90 for sm_90a."""
        return int(self.target.removeprefix("sm_").rstrip("af"))

    def describe(self, source: SourceLine | None) -> str | None:
        places = []
        while source is not None:
            if source.line:
                places.append(f"{self.files.get(source.file, f'file {source.file}')}:{source.line}")
            source = source.caller
        if len(places) > 3:  # deep in a library, the innermost line and the author's own matter
            places[1:-2] = ["..."]
        return ", called from ".join(places) or None
