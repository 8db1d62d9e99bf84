"""Prints docs/dialect.md, the dialect's reference page, from the declarations of its ops."""

import html
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import tilewright_dialect.ops  # noqa: F401 (declares the ops)
from tilewright_dialect import structure, types
from tilewright_dialect.definition import OPS, Attribute, Op, Operand
from tilewright_dialect.dtypes import DTYPES
from tilewright_dialect.targets import TARGETS, Feature, targets_with


def page() -> str:
    return "\n\n".join(_paragraphs()) + "\n"


def _paragraphs() -> Iterator[str]:
    yield "# The tile dialect"
    yield "<!-- Generated from the op declarations by `make docs`. -->"
    yield (
        f"Front-end IR is a stored format: its module carries `{structure.VERSION_ATTRIBUTE} = "
        f"{structure.FORMAT_VERSION}`, and it holds only the ops marked *stored*. Passes make the *internal* ops, "
        "which may change in any release. Ops are written in MLIR's generic syntax; "
        "`test/dialect/ops` has an example of each."
    )
    yield from _heading("Types", types)
    yield f"The element types are {', '.join(f'`{dtype.mlir}`' for dtype in DTYPES.values())}."
    yield f"The handles are {', '.join(f'`!tile.{name}`' for name in types.HANDLES)}."
    yield from _heading("Structure", structure)
    for carrier in (structure.Kernel, structure.Combiner, structure.Role, structure.Loop, structure.Branch):
        yield f"### {carrier.__name__}"
        yield inspect.getdoc(carrier) or ""
        yield _fields([_attribute(field) for field in vars(carrier).values() if isinstance(field, Attribute)])
    for family in sorted({op.__module__ for op in OPS.values()}):
        yield from _heading(f"Ops: {family.rpartition('.')[2]}", sys.modules[family])
        for op in OPS.values():
            if op.__module__ == family:
                yield from _entry(op)
    yield "## Targets"
    yield _table(
        ("Target", "Shared bytes a block", "Features"),
        [(f"`{t.name}`", str(t.shared_bytes), _feature_names(t.features) or "none") for t in TARGETS.values()],
    )


def _heading(title: str, module: object) -> Iterator[str]:
    yield f"## {title}"
    yield inspect.getdoc(module) or ""


def _entry(op: type[Op]) -> Iterator[str]:
    yield f"### `{op.name}`"
    # What a family has in common is documented once, on its base class.
    for declared in op.__mro__[: op.__mro__.index(Op)]:
        if declared.__doc__:
            yield inspect.cleandoc(declared.__doc__)
    yield " ".join(_traits(op))
    rows = [_operand(field) for field in op.operand_fields] + [_attribute(field) for field in op.attribute_fields]
    if op.result_kind:
        rows.append(("", "result", op.result_kind.description))
    rows += [("", f"up to {field.slots} results", field.kind.description) for field in op.results_fields]
    yield _fields(rows)


def _traits(op: type[Op]) -> Iterator[str]:
    yield "*Internal.*" if op.internal else "*Stored.*"
    if op.needs:
        yield f"Needs {_feature_names(op.needs)} ({targets_with(op.needs)})."
    if kinds := getattr(op, "kinds", None):
        yield f"Element kinds: {', '.join(kinds)}."
    if op.ordered is True:  # else its attributes may decide
        yield "Never removed, merged or moved."
    if op.unique:
        yield "Each is a new object, never merged with another."


def _feature_names(features: Feature) -> str:
    return ", ".join(f"`{feature.name}`" for feature in features)


def _operand(field: Operand[Any]) -> tuple[str, str, str]:
    role = "operand" if field.count == "single" else f"{field.count} operand"
    role = f"up to {field.slots} operands" if field.slots else role
    effect = f"; {field.effect}" if field.kind.is_memory else ""
    return f"`{field.name}`", role, field.kind.description + effect + (f", at `{field.at}`" if field.at else "")


def _attribute(field: Attribute[Any]) -> tuple[str, str, str]:
    role = "attribute" if field.required else "optional attribute"
    shows_default = not field.required and field.default is not False and field.default != ""
    return f"`{field.name}`", role, field.codec.description + (f"; {field.default} if absent" if shows_default else "")


def _fields(rows: list[tuple[str, str, str]]) -> str:
    return _table(("Field", "Role", "Form"), rows)


def _table(header: tuple[str, str, str], rows: list[tuple[str, str, str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, ("---", "---", "---"), *rows]]
    return html.escape("\n".join(lines), quote=False)


if __name__ == "__main__":
    sys.stdout.write(page())
