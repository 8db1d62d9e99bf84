"""Turns pass flags and pipeline text into a flat list of steps.

A step is the name of one of our passes, or one upstream pass in MLIR's pipeline syntax with its nesting. Python
passes cannot be registered with MLIR by name, so its own parser cannot be given a pipeline that holds them.
"""

import difflib
import re
from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.passmanager import PassManager

from tilewright_lowering.passes import PASSES
from tilewright_lowering.pipeline import PIPELINES

MODULE, FUNCTION = "builtin.module", "func.func"
TO_PTX = "tile-to-ptx"
STAGE_FLAGS = {f"tile-to-{stage}": steps for stage, steps in PIPELINES.items() if stage != "ptx"}

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)
_NEST = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
_CLOSER = {"(": ")", "{": "}"}


class PipelineError(Exception):
    """A flag or a pipeline names no pass, or is malformed."""


def steps_of_flags(flags: Sequence[tuple[str, str]]) -> list[str]:
    """The steps for (name, value) pairs such as ("canonicalize", "top-down=false"), in their order."""
    steps: list[str] = []
    for name, value in flags:
        if name == "pass-pipeline":
            steps += _steps_of_pipeline(value)
        else:
            steps += _steps_of_pass(f"{name}{{{value}}}" if value else name, anchors=())
    if TO_PTX in steps[:-1]:
        raise PipelineError(f"{TO_PTX} gives text, on which no pass can run; put it last")
    return steps


def _steps_of_pipeline(text: str) -> list[str]:
    elements = _split(text)
    if len(elements) == 1 and (nest := _NEST.fullmatch(elements[0])) and nest[1] in (MODULE, "any"):
        elements = _split(nest[2])
    return list(_flatten(elements, anchors=()))


def _flatten(elements: list[str], anchors: tuple[str, ...]) -> Iterator[str]:
    for element in elements:
        if nest := _NEST.fullmatch(element):
            yield from _flatten(_split(nest[2]), (*anchors, nest[1]))
        else:
            yield from _steps_of_pass(element, anchors)


def _split(text: str) -> list[str]:
    """The parts of `text` between commas that stand outside brackets and quotes."""
    parts = [""]
    awaited: list[str] = []
    for token in _TOKEN.findall(text):
        if token == "," and not awaited:
            parts.append("")
            continue
        parts[-1] += token
        if token in _CLOSER:
            awaited.append(_CLOSER[token])
        elif token in _CLOSER.values() and (not awaited or awaited.pop() != token):
            raise PipelineError(f"'{token}' closes nothing in the pipeline '{text}'; match its brackets")
    if awaited:
        raise PipelineError(f"the pipeline '{text}' lacks a '{awaited[-1]}'; match its brackets")
    return [part.strip() for part in parts if part.strip()]


def _steps_of_pass(element: str, anchors: tuple[str, ...]) -> Sequence[str]:
    name, has_options, _ = (part.strip() for part in element.partition("{"))
    if name not in (ours := [*PASSES, *STAGE_FLAGS, TO_PTX]):
        return [_upstream_step(name, element, anchors, ours)]
    if has_options:
        raise PipelineError(f"{name} takes no options; --target, --check-hints and --wait-timeout apply to all passes")
    if anchors not in ((), (FUNCTION,)):  # our passes visit each kernel by themselves
        raise PipelineError(f"{name} runs on the whole module; move it out of {anchors[-1]}(...)")
    return STAGE_FLAGS.get(name, [name])


def _upstream_step(name: str, element: str, anchors: tuple[str, ...], ours: list[str]) -> str:
    step = element
    for anchor in reversed(anchors):
        step = f"{anchor}({step})"
    try:
        PassManager(MODULE, ir.Context()).add(step)
    except ValueError as error:
        if not anchors and (needed := re.search(r"restricted to '([\w.]+)'", str(error))):
            return _upstream_step(name, element, (needed[1],), ours)
        if "does not refer to a registered pass" in str(error):
            close = difflib.get_close_matches(name, ours, n=1, cutoff=0.8)
            remedy = f"did you mean '{close[0]}'?" if close else "--help lists them"
            raise PipelineError(f"'{name}' is neither an option nor a pass; {remedy}") from None
        reason = re.split(r"error: |<Pass-Options-Parser>: ", str(error).strip().partition("\n")[0])[-1]
        raise PipelineError(f"cannot use '{step}': {reason}; correct its options or its nesting") from None
    return step
