"""A sample of generated Python, and evidence that the comparison can fail. `run.py --python` does the long run."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from kernelgen.case import ArraySpec
from kernelgen.check import Outcome, check
from kernelgen.generator import TARGETS
from kernelgen.model_values import Unspecified
from kernelgen.report import report
from kernelgen.shrink import shrunk
from pythongen.generator import MOST_REFUSED, generate
from pythongen.model import Program


def generated(seed):
    return generate(seed, TARGETS[seed % len(TARGETS)])


def test_programs_agree_with_python_or_are_refused():
    outcomes = []
    for program in map(generated, range(50)):
        outcomes.append(outcome := check(program))
        assert outcome.verdict != "failed", f"{program}\n{outcome.details}"
    assert report(outcomes, 0, MOST_REFUSED)


def written(*lines, module=""):
    header = f"import tilewright as tw\n{module}@tw.kernel(warps=1)\ndef generated(out, x):"
    arrays = {"out": ArraySpec("int64", (1,), (1,), 0, "poison"), "x": ArraySpec("int8", (3,), (1,), 0, [-128, -1, 7])}
    return Program(0, "sm_80", "\n    ".join([header, *lines]) + "\n", arrays, blocks=1, cluster=1)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("x[0] - 1", 127),
        ("x[0] - x.shape[0]", -131),
        ("x[0] // x[1]", -128),
        ("x[2] << x[1]", 0),
        ("tw.cdiv(x[2], -2)", -3),
        ("tw.maximum(tw.load(x, (0,), (2,)), x.shape[0] * 100)[0].to(tw.uint8)", 127),
        ("tw.maximum(tw.load(x, (0,), (2,)), x.shape[0] * 100).to(tw.int64)[0]", 300),
        ("x[-1]", 7),
        ("x[x[1]]", 0),
        ("{7: 1}.get(x[2], 2)", 1),
    ],
)
def test_the_model_follows_the_language_reference(expression, value):
    program = written(f"out[0] = {expression}")
    spec = program.arguments["out"]
    assert spec.view(program.expected()[spec]).tolist() == [value]


@pytest.mark.parametrize("line", ["out[0] = 1 << 63", "while x[2]: pass", "x[0] + x[0].to(tw.uint64)"])
def test_the_model_rejects_what_the_reference_leaves_open(line):
    with pytest.raises(Unspecified):
        written(line).expected()


def test_a_loop_that_seems_to_run_once_fails():
    program = written("items = [0]", "for _ in range(x[2]):", "    items[0] += 1", "out[0] = items[0]")
    assert check(program).verdict == "clean"
    once = replace(program, source=program.source.replace("x[2]", "1"))
    once.expected = program.expected
    assert "[1] in place of [7]" in check(once).details


@pytest.mark.parametrize(
    ("arguments", "summary"),
    [
        ("'no', 'why', 'how'", "no"),
        ("'no', 'why'", "refused with no remedy"),
        ("'internal error', 'why', 'how'", "int"),
    ],
)
def test_only_a_whole_message_is_a_refusal(arguments, summary):
    module = "from tilewright_dialect.errors import SourceLine\n"
    module += f"raise tw.CompileError({arguments}, where=SourceLine(__file__, 3, 1))\n"
    outcome = check(written("pass", module=module))
    assert outcome.summary.startswith(summary)
    assert outcome.verdict == ("refused" if summary == "no" else "failed")


def test_a_run_cannot_pass_by_refusing():
    assert not report([Outcome("clean"), Outcome("refused")], 0, MOST_REFUSED)


def test_shrinking_drops_the_definitions_that_are_not_needed():
    module = "import functools\n@functools.cache\ndef one():\n    return 1\ndef two():\n    return 2\n"
    program = written("items = [one()]", "items[0] += 1", "out[0] = two()", module=module)
    small = shrunk(program, lambda smaller: "= two()" in smaller.source)
    assert small.source.splitlines()[1:3] == ["def two():", "    return 2"]
    assert small.source.endswith("def generated(out):\n    out[0] = two()\n")


def test_a_seed_gives_the_same_program_in_any_process():
    command = [sys.executable, Path(__file__).with_name("run.py"), "--python", "--show", "--count", "30"]
    shown = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert shown == "".join(f"{generated(seed)}\n" for seed in range(30))
