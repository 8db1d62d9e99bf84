"""Prints docs/passes.md, the reference page of the passes, from their docstrings and the pipeline's order."""

import sys
from collections.abc import Iterator

from tilewright_lowering.passes import PASSES
from tilewright_lowering.pipeline import PIPELINES


def page() -> str:
    return "\n\n".join(_paragraphs()) + "\n"


def _paragraphs() -> Iterator[str]:
    yield "# Passes"
    yield "<!-- Generated from the passes' docstrings by `make docs`. -->"
    yield (
        "Each pass is a flag of [`tilewright-opt`](opt.md), and `--tile-to-STAGE` runs all of them up to a stage. "
        "Steps without a link are MLIR's own."
    )
    rows, done = ["| Stage | Steps after the previous stage |", "| --- | --- |"], 0
    for stage, steps in PIPELINES.items():
        rows.append(f"| `{stage}` | {', '.join(map(_mention, steps[done:]))} |")
        done = len(steps)
    yield "\n".join(rows)
    in_order = [step for steps in PIPELINES.values() for step in steps if step in PASSES]
    for name in dict.fromkeys([*in_order, *sorted(PASSES)]):
        yield f"## `{name}`"
        yield PASSES[name].description


def _mention(step: str) -> str:
    return f"[`{step}`](#{step})" if step in PASSES else f"`{step}`"


if __name__ == "__main__":
    sys.stdout.write(page())
