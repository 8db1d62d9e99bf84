"""No pass, no pattern and none of their messages goes without a lit test."""

import ast
import contextlib
import re
from pathlib import Path

import tilewright_lowering
from tilewright_dialect.errors import CompileError
from tilewright_dialect.targets import TARGETS
from tilewright_lowering import pipeline
from tilewright_lowering.interface import Options
from tilewright_lowering.opt.job import split
from tilewright_lowering.passes import PASSES
from tilewright_lowering.patterns import context

TESTS = Path(__file__).parent
SOURCES = Path(tilewright_lowering.__file__).parent
FILES = {path: path.read_text(encoding="utf-8") for path in sorted(TESTS.rglob("*.mlir"))}


def commands(text):
    """The RUN lines, with what DEFINE lines name put in."""
    definitions = dict(re.findall(r"DEFINE: (%\{\w+\}) = (.*)", text))
    return [re.sub(r"%\{\w+\}", lambda use: definitions[use[0]], line) for line in re.findall(r"RUN: (.*)", text)]


def test_every_pass_is_run_by_its_flag():
    flags = {flag for text in FILES.values() for line in commands(text) for flag in re.findall(r"--([\w-]+)", line)}
    assert [name for name in PASSES if name not in flags] == []


def steps_to_nvgpu(command):
    if "--tile-to-nvgpu" in command:
        return pipeline.PIPELINES["nvgpu"]
    flags = re.findall(r"--([\w-]+)", command)
    return [flag for flag in flags if flag in PASSES] if "convert-tile-to-nvgpu" in flags else None


def test_every_pattern_is_applied(monkeypatch):
    unused = {lower for candidates in context._PATTERNS.values() for _, lower in candidates}
    assert unused

    def watched(lower):
        return lambda op, ctx: unused.discard(lower) or lower(op, ctx)

    watching = {key: [(when, watched(lower)) for when, lower in each] for key, each in context._PATTERNS.items()}
    monkeypatch.setattr(context, "_PATTERNS", watching)
    for text in FILES.values():
        for command in commands(text):
            if (steps := steps_to_nvgpu(command)) and unused:
                target = re.search(r"--target[ =](\w+)", command)
                for part in split(text):
                    with contextlib.suppress(CompileError):  # lit holds each against what the part expects
                        options = Options(TARGETS[target[1] if target else "sm_90a"])
                        pipeline.run_passes(pipeline.parse(part), ["tile-verify", *steps], options)
    assert sorted(f"{lower.__module__}.{lower.__name__}" for lower in unused) == []


def summaries():
    """The summary of each `op.error(...)` and `error_at(...)` in the passes and patterns, as a regular expression."""
    for path in sorted(
        [SOURCES / "convert.py", *SOURCES.glob("transforms/**/*.py"), *SOURCES.glob("patterns/**/*.py")]
    ):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if name == "error_at" or name.endswith(".error"):
                summary = node.args[name == "error_at"]
                parts = summary.values if isinstance(summary, ast.JoinedStr) else [summary]
                pattern = "".join(re.escape(part.value) if isinstance(part, ast.Constant) else ".+" for part in parts)
                yield f"{path.name}:{node.lineno}", pattern


def test_every_message_is_pinned():
    texts = [*FILES.values(), *(path.read_text(encoding="utf-8") for path in TESTS.rglob("*.test"))]
    pinned = [m for text in texts for m in re.findall(r"(?:expected-error.*?\{\{|error: )(.*?)(?:\}\})?$", text, re.M)]
    declared = dict(summaries())
    assert declared
    assert [place for place, pattern in declared.items() if not any(re.fullmatch(pattern, m) for m in pinned)] == []
