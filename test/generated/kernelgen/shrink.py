"""Cuts a failing kernel down to the statements that it needs in order to fail."""

import ast
import re
from dataclasses import replace


def _removals(source):
    """`source` without each one of its statements, last first, with the number of the line where it began."""
    lines = source.splitlines(keepends=True)
    *definitions, kernel = ast.parse(source).body
    statements = [node for node in ast.walk(kernel) if isinstance(node, ast.stmt)][1:] + definitions[1:]
    for node in sorted(statements, key=lambda node: -node.lineno):
        is_counting = isinstance(node, ast.AugAssign) and re.match(r"i\d", ast.unparse(node.target))  # ends a loop
        if not isinstance(node, ast.Pass) and not is_counting:
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            filler = [" " * node.col_offset + "pass\n"] if node.col_offset else []
            yield first, [*lines[: first - 1], *filler, *lines[node.end_lineno :]]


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
