"""From a seed to a whole program."""

import itertools
import random
import re

from kernelgen.case import ArraySpec
from kernelgen.model_values import Unspecified

from pythongen import definitions, edges, statements
from pythongen.edges import BLOCKS
from pythongen.model import Program
from pythongen.script import Script

MOST_REFUSED = 0.35
# What a random program may well raise in Python. Anything else is a fault of the generator.
_ACCIDENTS = (Unspecified, ArithmeticError, LookupError, UnboundLocalError, ValueError, RuntimeError, StopIteration)
_MIXED_KEYS = re.compile(r"'<' not supported between .*'str'")  # a dict that is sorted has gained a number for a key


def generate(seed, target):
    """The seed's first program that Python runs to its end. The compiler has no say in that."""
    for attempt in itertools.count():
        program = _write(seed, Script(random.Random(f"{seed} {attempt}"), target))
        try:
            program.expected()
        except _ACCIDENTS:
            continue
        except TypeError as error:
            if _MIXED_KEYS.match(str(error)):
                continue
            raise
        return program


def _write(seed, d):
    d.arguments |= {
        "out": ArraySpec("int64", (BLOCKS, 6), (6, 1), 0, "poison"),
        "x": ArraySpec("int64", (BLOCKS + 1,), (1,), 0, d.rng.sample(range(-2, 6), BLOCKS + 1)),
        "y": ArraySpec("int64", (3, 4), (4, 1), 0, "small"),
        "n": d.pick(0, 1, 2, 3),
    }
    d.line("row = tw.block_id(0)")
    d.line(f"a, b = x[row], {d.pick('row - n', '3 - row', 'row + n & 3')}")
    d.scope.numbers += ["a", "b"]
    d.scope.constants.append("K")
    d.edginess = d.pick(0, 0, 0, 0.3, 40)
    for _ in range(d.pick(1, 2)):
        statements.new_number(d, d.fill(d.pick("0", "$k", "$a")))
    if d.edginess > 1:
        edges.new_variable(d)
    else:
        for _ in range(d.pick(1, 2, 2)):
            statements.new_thing(d)
        if d.chance(0.4):
            statements.helper(d)
    statements.statements(d, d.pick(2, 3))
    _observe(d)
    body = "\n".join(d.lines)
    arguments = {name: value for name, value in d.arguments.items() if re.search(rf"\b{name}\b", body)}
    header = f"@tw.kernel(warps=1)\ndef generated({', '.join(arguments)}, K: tw.Const = {d.pick(0, 1, 2, -2)}):"
    own = "\n".join([*d.module, header, body, ""])
    source = "\n".join(["import tilewright as tw", *definitions.needed_by(own), own])
    return Program(seed, d.target, source, arguments, BLOCKS, 1, d.features)


def _observe(d):
    """Stores one number that depends on every variable, since each store costs time to compile."""
    parts = [*d.scope.variables, *(f"{name}.to(tw.int64)" for name, _ in d.scope.typed)]
    parts += [d.fill(thing[1].summary, thing=thing) for thing in d.scope.things]
    d.line("seen = row")
    for part in parts:
        d.line(f"seen = seen * 31 + ({part})")
    d.line("out[row, 0] = seen")
