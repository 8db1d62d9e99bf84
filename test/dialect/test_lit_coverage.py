"""No op, and no message of a verifier, goes without a lit test."""

import ast
import re
from pathlib import Path

import pytest

import tilewright_dialect.ops
from tilewright_dialect.definition import OPS

TESTS = Path(__file__).parent
SOURCES = Path(tilewright_dialect.__file__).parent


def summaries():
    """The first argument of each `.error(...)` call in the dialect, as a pattern."""
    for path in sorted(SOURCES.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "error":
                parts = node.args[0].values if isinstance(node.args[0], ast.JoinedStr) else node.args[:1]
                pattern = "".join(re.escape(part.value) if isinstance(part, ast.Constant) else ".+" for part in parts)
                yield f"{path.name}:{node.lineno}", pattern


@pytest.mark.parametrize("family", sorted({op.__module__.rpartition(".")[2] for op in OPS.values()}))
def test_every_op_has_a_round_trip(family):
    checked = re.findall(r'CHECK\S*: +"(tile\.\w+)"', (TESTS / "ops" / f"{family}.mlir").read_text(encoding="utf-8"))
    assert [name for name, op in OPS.items() if op.__module__.endswith(f".{family}") and name not in checked] == []


def test_every_verifier_message_is_pinned():
    text = "".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("*.mlir"))
    pinned, declared = re.findall(r"expected-error.*?\{\{(.*)\}\}", text), dict(summaries())
    assert declared
    assert [place for place, pattern in declared.items() if not any(re.fullmatch(pattern, m) for m in pinned)] == []
