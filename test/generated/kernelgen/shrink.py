"""Cuts a failing kernel down to the statements that it needs in order to fail."""

import ast
import re
from dataclasses import replace


def _removals(source):
    """`source` without each one of its statements, last first, with the number of the line where it began."""
    lines = source.splitlines(keepends=True)
    statements = [node for node in ast.walk(ast.parse(source).body[-1]) if isinstance(node, ast.stmt)][1:]
    for node in sorted(statements, key=lambda node: -node.lineno):
        is_counting = isinstance(node, ast.AugAssign) and node.target.id.startswith("i")  # it ends a while loop
        if not isinstance(node, ast.Pass) and not is_counting:
            yield node.lineno, [*lines[: node.lineno - 1], " " * node.col_offset + "pass\n", *lines[node.end_lineno :]]


def _is_well_formed(case):
    try:
        case.expected()
    except Exception:
        return False
    return True


def shrunk(case, fails_alike):
    line = len(case.source)
    while removal := next(((at, lines) for at, lines in _removals(case.source) if at < line), None):
        line, smaller = removal[0], replace(case, source="".join(removal[1]))
        if _is_well_formed(smaller) and fails_alike(smaller):
            case = smaller
    source = re.sub(r"(?m)^( +)pass\n(?=\1\S)", "", case.source)
    source = re.sub(r"(?m)(?<!:\n)^ +pass\n", "", source)
    head, _, body = source.partition("def generated(")
    body = body.partition("\n")[2]
    arguments = {name: value for name, value in case.arguments.items() if re.search(rf"\b{name}\b", body)}
    tidy = replace(case, source=f"{head}def generated({', '.join(arguments)}):\n{body}", arguments=arguments)
    return tidy if fails_alike(tidy) else case
