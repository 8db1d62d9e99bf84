"""Kernels, roles and loops: `func` and `scf` ops that carry the dialect's attributes.

An IRDL op cannot be a terminator, so the dialect has no region ops of its own, and a reduction's
combiner is a function that it names.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from mlir import ir
from mlir.dialects import func, scf

from tilewright_dialect.attribute_codecs import INT, INTS, MARK, TEXT, Codec
from tilewright_dialect.definition import Attribute, T

FORMAT_VERSION = 1
VERSION_ATTRIBUTE = "tile.version"
MAX_UNROLL = 64
MAX_STAGES = 16
USEFUL_STAGES = 8  # the most that passes choose by themselves
_ADVANCE = ir.WalkResult.ADVANCE


class _Prefixed(Attribute[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = f"tile.{name}"

    def __get__(self, op: Any, owner: type | None = None) -> T:
        return super().__get__(op, owner)

    def __set__(self, op: Any, value: T) -> None:
        super().__set__(op, value)


class Carrier:
    """A typed view of the `tile.*` attributes on an op of another dialect."""

    OP_NAME: str

    def __init__(self, operation: ir.Operation | ir.OpView) -> None:
        self.operation = operation.operation

    @classmethod
    def codecs(cls) -> dict[str, Codec[Any]]:
        return {field.name: field.codec for field in vars(cls).values() if isinstance(field, Attribute)}

    @property
    def body(self) -> ir.Block:
        return self.operation.regions[0].blocks[0]


def new_module() -> ir.Module:
    module = ir.Module.create()
    module.operation.attributes[VERSION_ATTRIBUTE] = INT.encode(FORMAT_VERSION)
    return module


class Argument(NamedTuple):
    name: str
    type: ir.Type
    aligned: bool = False
    same_as: int | None = None

    def attributes(self) -> ir.DictAttr:
        aligned = {"tile.aligned": MARK.encode(True)} if self.aligned else {}
        same_as = {} if self.same_as is None else {"tile.same_as": INT.encode(self.same_as)}
        return ir.DictAttr.get({"tile.name": TEXT.encode(self.name), **aligned, **same_as})


class Kernel(Carrier):
    """A `func.func` with no results. Its arguments are global tensors and scalars.

    An argument's `tile.name` is used in messages. `tile.aligned` promises that a tensor's address, and each stride
    but the unit one, are multiples of 16 bytes. Two tensor arguments share no element that is written,
    unless one has `tile.same_as`: the number of an earlier argument of its type, which a launch must pass again.
    """

    OP_NAME = "func.func"
    warps = _Prefixed(INT, 0)  # for code outside roles; 0 lets the compiler choose
    cluster = _Prefixed(INTS, (1, 1, 1))
    persistent = _Prefixed(MARK, False)  # right for any grid, so it may be launched without one
    pdl = _Prefixed(MARK, False)  # may start before the previous kernel ends, and waits for it on the device
    shared_bytes = _Prefixed(INT, 0)  # set by allocation
    economies = _Prefixed(TEXT, "")  # what the schedule gives up so that the kernel fits, with spaces between

    @classmethod
    def create(cls, name: str, arguments: Sequence[Argument]) -> Self:
        """Makes an empty kernel. The caller ends `body` with `func.return`."""
        function = func.FuncOp(name, ([argument.type for argument in arguments], []))
        function.add_entry_block()
        if arguments:
            function.arg_attrs = [argument.attributes() for argument in arguments]
        return cls(function)

    @classmethod
    def all_in(cls, module: ir.Operation) -> list[Self]:
        return [cls(function) for function in _functions_in(module) if not Combiner(function).combiner]

    @property
    def name(self) -> str:
        return TEXT.decode(self.operation.attributes["sym_name"])

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def roles(self) -> list["Role"]:
        return [Role(op) for op in nested_in(self.body) if op.name == Role.OP_NAME]

    def argument_attributes(self, index: int) -> ir.DictAttr:
        if "arg_attrs" not in self.operation.attributes:
            return ir.DictAttr.get({})
        return ir.DictAttr(ir.ArrayAttr(self.operation.attributes["arg_attrs"])[index])

    def argument_name(self, index: int) -> str:
        attributes = self.argument_attributes(index)
        return TEXT.decode(attributes["tile.name"]) if "tile.name" in attributes else f"arg{index}"

    def is_aligned(self, index: int) -> bool:
        return "tile.aligned" in self.argument_attributes(index)

    def same_as(self, index: int) -> int | None:
        attributes = self.argument_attributes(index)
        return INT.decode(attributes["tile.same_as"]) if "tile.same_as" in attributes else None


class Combiner(Carrier):
    """A private `func.func` that a reduction or scan names: it joins two neighbouring runs of elements into one.

    It takes a scalar for each tile from the earlier run, as many from the later run, and then the op's own scalars.
    It returns a scalar for each tile, and holds only constants, element-wise ops and `scf.if`.
    """

    OP_NAME = "func.func"
    combiner = _Prefixed(MARK, False)  # what tells it from a kernel

    @classmethod
    def create(cls, module: ir.Operation, body: ir.Block, results: Sequence[ir.Type]) -> Self:
        """Takes `body`, which ends with `func.return`, to the end of `module`."""
        taken = {cls(function).name for function in _functions_in(module)}
        name = next(name for number in itertools.count() if (name := f"combiner.{number}") not in taken)
        signature = [argument.type for argument in body.arguments], list(results)
        function = cls(func.FuncOp(name, signature, visibility="private", ip=ir.InsertionPoint(blocks_of(module)[0])))
        function.combiner = True
        body.append_to(function.operation.regions[0])
        return function

    @classmethod
    def all_in(cls, module: ir.Operation) -> list[Self]:
        return [found for function in _functions_in(module) if (found := cls(function)).combiner]

    @property
    def name(self) -> str:
        return TEXT.decode(self.operation.attributes["sym_name"])


def _functions_in(module: ir.Operation) -> list[ir.Operation]:
    return [op.operation for op in module.regions[0].blocks[0] if op.operation.name == Kernel.OP_NAME]


class Role(Carrier):
    """An `scf.execute_region` with no results, run by warps of its own at the same time as the other roles."""

    OP_NAME = "scf.execute_region"
    warps = _Prefixed(INT, 0)
    first_warp = _Prefixed(INT, -1)  # set, with `registers`, when warps are assigned
    registers = _Prefixed(INT, 0)  # per thread; 0 keeps the launch's share

    @classmethod
    def create(cls, warps: int) -> Self:
        """Makes an empty role. The caller ends `body` with `scf.yield`."""
        role = cls(scf.ExecuteRegionOp([], no_inline=True))
        role.operation.regions[0].blocks.append()
        role.warps = warps
        return role

    @classmethod
    def around(cls, operation: ir.Operation) -> Self | None:
        return next((cls(parent) for parent in ancestors(operation) if parent.name == cls.OP_NAME), None)


class Loop(Carrier):
    """An `scf.for` over int64 with a positive step."""

    OP_NAME = "scf.for"
    stages = _Prefixed(INT, 0)  # how many iterations' loads are in flight; 0 lets the compiler choose
    unroll = _Prefixed(INT, 0)  # how many iterations the PTX runs between two tests of the counter
    independent = _Prefixed(MARK, False)  # iterations may fall to different blocks, which are unordered
    skewed = _Prefixed(MARK, False)  # each iteration also starts the last MMAs of the one before


class Branch(Carrier):
    """An `scf.if`."""

    OP_NAME = "scf.if"
    slow_else = _Prefixed(TEXT, "")  # when the `else` block, a slower way to the same result, is taken
    overlapped = _Prefixed(MARK, False)  # the previous tile's epilogue, put here to run under an MMA

    @classmethod
    def is_slow_side(cls, operation: ir.Operation) -> bool:
        """Whether `operation` stands directly in such a block."""
        parent = operation.parent
        return parent.name == cls.OP_NAME and bool(cls(parent).slow_else) and operation.block != cls(parent).body


def blocks_of(operation: ir.Operation) -> list[ir.Block]:
    # By index: the bindings end an iteration with a C++ exception, which costs more than all the rest.
    regions = operation.regions
    lists = [regions[index].blocks for index in range(len(regions))]
    return [blocks[index] for blocks in lists for index in range(len(blocks))]


def walk(block: ir.Block) -> Iterator[ir.Operation]:
    """Every op in `block`, each before those nested in it. Ops added to a block after it is entered are not seen."""
    for view in list(block):
        operation = view.operation
        yield operation
        for nested in blocks_of(operation) if len(operation.regions) else ():
            yield from walk(nested)


def with_nested(operation: ir.Operation) -> list[ir.Operation]:
    """`operation` and all that it now holds, in the order of `walk` but several times faster."""
    if not len(operation.regions):
        return [operation]
    found = []

    def visit(nested: ir.Operation) -> ir.WalkResult:
        found.append(nested)
        return _ADVANCE

    operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def nested_in(block: ir.Block) -> list[ir.Operation]:
    """Every op that `block` now holds, at any depth."""
    owner = block.owner.operation
    if len(blocks_of(owner)) == 1:
        return with_nested(owner)[1:]
    return [nested for view in block for nested in with_nested(view.operation)]


def ancestors(operation: ir.Operation) -> Iterator[ir.Operation]:
    parent = operation.parent
    while parent is not None:
        yield parent.operation
        parent = parent.parent


def is_within(operation: ir.Operation, outer: ir.Operation) -> bool:
    """Whether `operation` is `outer`, or is nested in it."""
    return operation == outer or outer in ancestors(operation)


def loops_around(operation: ir.Operation) -> list[ir.Operation]:
    """The `for` and `while` loops, innermost first."""
    return [parent for parent in ancestors(operation) if parent.name in (Loop.OP_NAME, "scf.while")]


def definer(value: ir.Value) -> ir.Operation:
    """The op that has `value` as a result, or as an argument of one of its blocks."""
    owner = value.owner
    return (owner.owner if isinstance(owner, ir.Block) else owner).operation


def values_defined_by(operation: ir.Operation) -> list[ir.Value]:
    return [*operation.results, *(argument for block in blocks_of(operation) for argument in block.arguments)]


def attributes_of(operation: ir.Operation) -> dict[str, ir.Attribute]:
    attributes = operation.attributes
    return {named.name: named.attr for named in map(attributes.__getitem__, range(len(attributes)))}
