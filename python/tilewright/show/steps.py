"""The outline of a kernel's synchronisation that `explain()` prints, as a tree with links to the source."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.show.places import At, Places, Span
from tilewright_dialect.structure import Kernel
from tilewright_lowering.explain import outline_rows


class Clause(NamedTuple):
    word: str  # "after" or "before"; empty for a step that gives no such reason
    what: str
    where: list[Span]


@dataclass
class Step:
    """A barrier, fence or wait; or, with no clauses, the role, loop or branch that holds some."""

    title: list[Span]
    clauses: list[Clause] = field(default_factory=list)
    inside: list["Step"] = field(default_factory=list)

    @property
    def at(self) -> At:
        return tuple(dict.fromkeys(place for clause in self.clauses for span in clause.where for place in span.at))

    @property
    def kind(self) -> str:
        words = self.title[0].text.replace(",", " ").split()
        return next((word for word in words if word in ("barrier", "fence", "wait", "arrive")), "other")


def steps_of(kernel: Kernel, places: Places) -> list[Step]:
    root = Step([])
    open_steps = [(-1, root)]  # each with its indent
    for first, *clause in outline_rows(kernel.body):
        if title := first.strip():
            indent = len(first) - len(first.lstrip())
            while open_steps[-1][0] >= indent:
                open_steps.pop()
            step = Step(places.spans(title.replace(": (x", " (x").removesuffix(":")))
            open_steps[-1][1].inside.append(step)
            open_steps.append((indent, step))
        if clause:
            word, what, line = clause
            open_steps[-1][1].clauses.append(Clause(word, what, places.spans(line)))
    return root.inside
