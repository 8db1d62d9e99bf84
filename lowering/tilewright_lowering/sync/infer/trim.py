"""Takes out, or weakens, each step that later repairs have made stronger than it needs to be."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from tilewright_dialect import ops
from tilewright_dialect.effects import Completion
from tilewright_lowering.sync.infer.repair import moves_data_only
from tilewright_lowering.sync.model.machine import Machines
from tilewright_lowering.sync.model.nodes import Body, Node, Statement, Step
from tilewright_lowering.sync.model.pending import COMMITTED_QUEUES, COUNTED_QUEUES, OLDEST
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.rules import Hazard

_MOVABLE = (ops.Wait, ops.MbarrierWait, ops.ProxyFence, ops.Barrier)
_NARROWER_SCOPES = {"cluster": "role", "role": "warp"}
_MOST_VISITS = 200_000  # bounds the time spent on a very large kernel; what is left is still right


class _UnsafeError(Exception):
    pass


def _refuse(hazards: list[Hazard], body: Body, index: int) -> None:
    raise _UnsafeError(hazards[0])


def _weaker_forms(kind: type[ops.Sync], attributes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The smallest changes to a step's attributes that make it promise less."""
    if attributes.get("order") == "relaxed":
        return
    if narrower := _NARROWER_SCOPES.get(attributes.get("scope", "")):
        yield {"scope": narrower}
    if attributes.get("scope") == "cluster":
        yield {"order": "relaxed"}
    if kind is ops.Wait and attributes["until"] == Completion.BULK_GROUP.value:
        yield {"until": Completion.BULK_READ.value}
    if attributes.get("tensor"):
        yield {"tensor": False}
    if kind is ops.Wait and Completion(attributes["until"]).queue in COUNTED_QUEUES and attributes["pending"] < OLDEST:
        yield {"pending": attributes["pending"] + 1}


def _is_new(node: Node, *kinds: type[ops.Sync]) -> bool:
    return isinstance(node, Step) and node.operation is None and node.kind in kinds


class Trimmer:
    def __init__(self, program: Program, machines: Machines) -> None:
        self._machines, self._limit = machines, machines.visits + _MOST_VISITS
        nodes = [node for role in program.roles for node in (role, *role.nested())]
        statements = [node for node in nodes if isinstance(node, Statement)]
        self._bodies = [body for statement in statements for body in statement.bodies]
        self._guards = [statement for statement in statements if statement.is_guard and len(statement.bodies) > 1]
        self._loops = [each for each in reversed(statements) if each.bodies and each.parent and not each.is_branch]

    def trim(self) -> None:
        """Afterwards no step can go or be weakened, and each names a pair of accesses that needs it as it is."""
        for body in self._bodies:
            barriers = [step for step in _new_steps(body, ops.Barrier) if step.attributes["scope"] == "role"]
            for first, second in pairwise(barriers):
                if first in body and (trial := _merged(body, first, second)):
                    self._adopt([(body, trial)])
        for loop in self._loops:
            self._hoist(loop)
        for guard in self._guards:
            self._sink(guard)
        # A wait on an mbarrier itself calls for a barrier, and a commit must not go at the cost of a wait's count.
        for kinds in ((ops.MbarrierWait,), (ops.Barrier, ops.ProxyFence, ops.Wait, ops.CopyArrive), (ops.Commit,)):
            for body in self._bodies:
                for step in _new_steps(body, *kinds):
                    if not self._adopt([(body, [node for node in body if node is not step])], step):
                        self._weaken(body, step)

    def _weaken(self, body: Body, step: Step) -> None:
        for change in _weaker_forms(step.kind, step.attributes):
            weaker = replace(step, attributes=step.attributes | change)
            if self._adopt([(body, [weaker if node is step else node for node in body])], step):
                self._weaken(body, weaker)
                return

    def _hoist(self, loop: Statement) -> None:
        """What only orders the code before a loop against the loop runs once, before it."""
        for body in loop.bodies:
            for step in _new_steps(body, *_MOVABLE):
                index = loop.home.index(loop)
                outside = [*loop.home[:index], step, *loop.home[index:]]
                inside = [node for node in body if node is not step]
                self._adopt([(body, inside), (loop.home, outside)])

    def _sink(self, guard: Statement) -> None:
        """What only the slow side of a guard needs goes in there."""
        home, slow = guard.home, guard.bodies[1]
        for step in reversed(home[: home.index(guard)]):
            if not isinstance(step, Step) or not _is_new(step, *_MOVABLE):
                return
            if (scope := step.attributes.get("scope")) != "cluster" and (scope != "role" or guard.is_uniform):
                self._adopt([(home, [node for node in home if node is not step]), (slow, [step, *slow])])

    def _adopt(self, trials: list[tuple[Body, Body]], changed: Step | None = None) -> bool:
        """Gives each body the new contents, if no hazard comes of it."""
        if self._machines.visits > self._limit:
            return False
        originals = [(body, list(body)) for body, _ in trials]
        for body, trial in trials:
            body[:] = trial
        try:
            self._machines.run(_refuse)
        except _UnsafeError as error:
            for body, original in originals:
                body[:] = original
            if changed:
                changed.reason = error.args[0].reason
            return False
        return True


def _new_steps(body: Body, *kinds: type[ops.Sync]) -> list[Step]:
    return [node for node in body if isinstance(node, Step) and _is_new(node, *kinds)]


def _merged(body: Body, first: Step, second: Step) -> Body | None:
    """`body` with the waits and fences of the second barrier moved up to the first, if no real work lies between."""
    start, stop = body.index(first), body.index(second)
    group = stop
    while _is_new(body[group - 1], ops.Wait, ops.ProxyFence):
        group -= 1
    between = body[start + 1 : group]
    for node in between:
        if isinstance(node, Statement) and not (moves_data_only(node) or isinstance(node.op, ops.Load)):
            return None
    moved: Body = []
    for step in _new_steps(body[group:stop], ops.Wait, ops.ProxyFence):
        attributes = dict(step.attributes)
        if step.kind is ops.Wait and (queue := Completion(attributes["until"]).queue) in COMMITTED_QUEUES:
            commits = [
                node for node in between if isinstance(node, Step) and node.attributes.get("queue") == queue.value
            ]
            attributes["pending"] -= len(commits)
            if attributes["pending"] < 0:
                return None
        moved.append(replace(step, attributes=attributes))
    return [*body[:start], *moved, first, *between, *body[stop + 1 :]] if moved else None
