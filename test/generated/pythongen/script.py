"""A program that is being written, and its expressions."""

import copy
import re
from dataclasses import dataclass, field

from kernelgen.draft import Draft

from pythongen.phrases import CONDITIONS, ITERABLES, LOADS, NUMBERS, OUTPUTS, phrases


@dataclass
class Scope:
    constants: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)  # the numbers that may be assigned
    things: list = field(default_factory=list)  # (name, kind)
    helpers: list = field(default_factory=list)  # (name, the kind of its first parameter or None)
    typed: list = field(default_factory=list)  # (name, dtype) of scalars that may be at the edge of their type
    in_kernel: bool = True
    in_helper: bool = False
    in_loop: bool = False
    is_run_time: bool = False

    def inner(self):
        return Scope(**{name: copy.copy(value) for name, value in vars(self).items()})


class Script(Draft):
    """Its numbers stay small, because a literal that control flow makes a scalar wraps where Python's would not."""

    def __init__(self, rng, target):
        super().__init__(rng, target)
        self.scope, self.module = Scope(), []
        self.risks = self.pick(0, 1)  # one at most, since a refusal hides whatever else the program does

    def dares(self, probability=0.5):
        if self.risks and self.chance(probability):
            self.risks -= 1
            self.uses("something that may be refused")
            return True
        return False

    def phrase(self, choices):
        """One of `choices`, or None if all are too risky."""
        marks = "!?" if self.scope.is_run_time else "!"
        risky, safe = ([each for each in choices if (each[0] in marks) == wanted] for wanted in (True, False))
        allowed = risky if risky and self.dares(len(risky) / len(choices)) else safe
        return self.pick(*allowed).lstrip("!?") if allowed else None

    def fill(self, phrase, depth=1, thing=None):
        def filling(match):
            match match[1]:
                case "v":
                    return thing[0]
                case "w":
                    return self.pick(*[name for name, kind in self.scope.things if kind is thing[1]] or thing[:1])
                case "k":
                    return str(self.pick(1, 2, 2, 3, 4))
                case "i":
                    return str(self.pick(0, 1, -1, -2))
                case "s":
                    return self.pick("0", "1", "2", "(-1)", "(-3)", "SIZE", *self.scope.constants * 3)
                case "r":
                    return self.pick("a", "b", f"(a + {self.atom()})", f"(b - {self.atom()})")
                case "a":
                    return self.atom()
            return {"e": self.number, "c": self.condition, "q": self.iterable}[match[1]](depth)

        return re.sub(r"\$(\w)", filling, phrase)

    def about(self, role, depth):
        """A phrase in one of the roles of `Kind`, about an object in scope."""
        if things := [thing for thing in self.scope.things if getattr(thing[1], role)]:
            thing = self.pick(*things)
            if phrase := self.phrase(phrases(getattr(thing[1], role))):
                return self.fill(phrase, depth, thing)
        return None

    def new(self, kind):
        self.uses(kind.name)
        return self.fill(self.phrase(phrases(kind.makers)), 0)

    def atom(self):
        return self.pick(*self.scope.numbers) if self.chance(0.65) else self.fill(self.pick("$k", "$s"))

    def place(self):
        if self.scope.in_kernel and self.chance(0.1):
            return self.fill(self.pick(*OUTPUTS))
        return (self.chance(0.6) and self.about("places", 0)) or self.pick(*self.scope.variables)

    def call(self, depth):
        name, kind = self.pick(*self.scope.helpers)
        things = [thing for thing, its_kind in self.scope.things if its_kind is kind]
        first = f"{self.pick(*things) if things else self.new(kind)}, " if kind else ""
        return f"{name}({first}{self.fill(self.pick('$e', '$e', '$s', '$e, $a', '$a, by=$e'), depth)})"

    def number(self, depth):
        if depth < 0:
            return self.atom()
        match self.weighted({"atom": 3, "places": 2, "numbers": 2, "call": 2, "load": 0.6, "other": 4 * depth + 0.5}):
            case "places" | "numbers" as role:
                return self.about(role, depth - 1) or self.atom()
            case "call" if self.scope.helpers:
                return self.call(depth - 1)
            case "load" if self.scope.in_kernel:
                self.uses("indices and slices of a tensor")
                return self.fill(self.pick(*LOADS), -1)
            case "other":
                return self.fill(self.phrase(NUMBERS), depth - 1)
        return self.atom()

    def condition(self, depth):
        if depth < 0 or self.chance(0.3):
            return f"{self.pick(*self.scope.numbers)} {self.pick('<', '>', '>=', '!=')} {self.fill('$k')}"
        own = self.chance(0.35) and self.about("conditions", depth - 1)
        return own or self.fill(self.phrase(CONDITIONS), depth - 1)

    def iterable(self, depth):
        own = self.chance(0.5) and self.about("iterables", -1) if depth >= -1 else None
        return own or self.fill(self.phrase(ITERABLES) if depth >= 0 else "($a, $a)", depth - 1)
