"""Registers the dialect with MLIR, through IRDL generated from the op declarations."""

import functools
import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from mlir import ir
from mlir.dialects import irdl

import tilewright_dialect.ops
from tilewright_dialect import types
from tilewright_dialect.definition import DIALECT, OPS
from tilewright_dialect.kinds import Kind

T = TypeVar("T")

# Making a context is a twentieth of a small kernel's compile time, but one that is kept never frees an attribute.
_MOST_USES = 64
_uses = itertools.count()

# Each time that the bindings hand out an op, they try to import its dialect's module, until that succeeds.
sys.modules[f"mlir.dialects.{DIALECT}"] = tilewright_dialect.ops


def _constraint(kind: Kind) -> ir.Value:
    return irdl.base(base_name=kind.irdl_base) if kind.irdl_base else irdl.any()


def _groups(fields: Sequence[tuple[Kind, str, str, int]]) -> tuple[list[ir.Value], list[str], list[irdl.Variadicity]]:
    """IRDL's constraints, names and counts. A field with slots becomes as many optional groups."""
    groups = []
    for kind, name, count, slots in fields:
        groups += [(kind, f"{name}{slot}", "optional") for slot in range(slots)] or [(kind, name, count)]
    kinds, names, counts = zip(*groups, strict=True)
    return list(map(_constraint, kinds)), list(names), [irdl.Variadicity[count] for count in counts]


def _declare(name: str) -> None:
    op = OPS[name]
    with ir.InsertionPoint(irdl.operation_(op.name.removeprefix(f"{DIALECT}.")).body):
        operands = [(field.kind, field.name, field.count, field.slots) for field in op.operand_fields]
        if operands:
            irdl.operands_(*_groups(operands))
        if op.result_kind:
            irdl.results_(*_groups([(op.result_kind, "result", "single", 0)]))
        for results in op.results_fields:
            irdl.results_(*_groups([(results.kind, "result", "variadic", results.slots)]))
        if required := [field.name for field in op.attribute_fields if field.required]:
            irdl.attributes_([irdl.any() for _ in required], required)


@functools.cache
def _irdl_text(declare: Callable[[T], object], items: tuple[T, ...]) -> str:
    """Parsing it is many times quicker than building it again for each kernel."""
    with ir.Context(load_on_create_dialects=["irdl"]), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect(DIALECT).body):
            for item in items:
                declare(item)
        return str(module)


def tile_context(*dialects: str) -> ir.Context:
    """A context that knows the `tile` dialect, and can build ops of `dialects` too. The parser loads any other."""
    return _context(dialects, threading.get_ident(), next(_uses) // _MOST_USES)


@functools.lru_cache(maxsize=4)
def _context(dialects: tuple[str, ...], thread: int, generation: int) -> ir.Context:
    context = ir.Context(load_on_create_dialects=["irdl", "func", "scf", *dialects])
    context.enable_multithreading(False)  # Python passes hold the GIL, and a fork must not inherit a pool
    with context, ir.Location.unknown():
        # In two modules, since a type and an op may have the same name.
        for text in _irdl_text(irdl.type_, types.HANDLES), _irdl_text(_declare, tuple(OPS)):
            irdl.load_dialects(ir.Module.parse(text))
    return context
