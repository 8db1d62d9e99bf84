"""Checks the accesses that no one role can order: those of other roles, and of other blocks."""

from itertools import combinations, product

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import error_at
from tilewright_lowering.analysis.memory.views import same
from tilewright_lowering.sync.model.accesses import conflict, may_meet
from tilewright_lowering.sync.model.naming import Names
from tilewright_lowering.sync.model.nodes import Access, Body, Statement, Step
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.rings import RingUse
from tilewright_lowering.sync.verify.races import find_race, start_alike_always
from tilewright_lowering.sync.verify.ring_counts import is_level_at_meetings

Epochs = frozenset[int]


def check_between_roles(program: Program, rings: list[RingUse]) -> None:
    have_meetings = _check_meetings(program)
    epochs: dict[Access, Epochs] = {}
    for role in program.roles if len(program.roles) > 1 else ():
        _note_epochs(role.bodies[0], frozenset({-1}), epochs)
    suspects = []
    for one, other in combinations(program.roles, 2):
        for first, second in product(one.all_accesses, other.all_accesses):
            is_atomic = first.effect.atomic and second.effect.atomic
            if is_atomic or not (may_meet(first, second) and epochs[first] & epochs[second]):
                continue
            if first.space != "global":
                _check_on_chip(one, first, second)
            elif not program.has_flags and _start_together(program.names, first, second):
                suspects.append((first, second))
    if race := find_race(program, rings, suspects):
        raise _collision(*race, is_certain=True)
    for use in rings:
        _check_multicasts(program, use)
        if have_meetings:
            _check_sources(program, use)


def _check_meetings(program: Program) -> bool:
    meetings = [
        [node.attributes["id"] for node in role.nested() if isinstance(node, Step) and node.kind is ops.Rendezvous]
        for role in program.roles
    ]
    for role, ids in zip(program.roles, meetings, strict=True):
        if ids != meetings[0] or len(set(ids)) != len(ids):
            summary = "refuted: the roles do not all meet at the same places"
            raise error_at(role.location, summary, remedy="give every role each tile.rendezvous once, in order")
        for node in role.nested() if ids and program.shares_tensor_memory else ():
            if isinstance(node, Step) and node.kind is ops.Rendezvous and not node.attributes["tensor"]:
                raise error_at(
                    node.location, "refuted: missing the fences for tensor memory", remedy="mark it `tensor`"
                )
    return any(meetings)


def _note_epochs(body: Body, current: Epochs, found: dict[Access, Epochs]) -> Epochs:
    """Notes for each access which rendezvous may have been the last before it; -1 stands for none."""
    for node in body:
        if isinstance(node, Step):
            current = frozenset({node.attributes["id"]}) if node.kind is ops.Rendezvous else current
        elif node.is_branch:
            ends = [_note_epochs(inner, current, found) for inner in node.bodies]
            current = frozenset().union(*ends, current if len(ends) == 1 else ())
        else:
            found |= {access: found.get(access, frozenset()) | current for access in node.accesses}
            while node.bodies:
                ends = [current]
                for inner in node.bodies:
                    ends.append(_note_epochs(inner, ends[-1], found))
                if (wider := frozenset().union(*ends)) == current:
                    break
                current = wider
    return current


def _side(access: Access) -> type | None:
    return type(defining_op(access.slot)) if access.slot else None


def _start_together(names: Names, first: Access, second: Access) -> bool:
    """Whether they begin at one element in some iterations, and no condition of the author's could keep them apart.

    Global memory is the author's to divide, so nothing less certain is refused.
    """
    accesses = first, second
    if any(each.is_branch and not each.is_guard for access in accesses for each in access.statement.enclosing()):
        return False
    if not (first.region.is_known and second.region.is_known and conflict(first, first.region, second)):
        return False
    recipes = {tuple(tuple(map(names.of, terms)) for terms in access.start_terms) for access in accesses}
    return len(recipes) == 1 or start_alike_always(first, second)


def _check_on_chip(role: Statement, first: Access, second: Access) -> None:
    """Shared and tensor memory must be proved apart."""
    is_certain = first.root != second.root or first.region.surely_overlaps(second.region)
    region = first.region if is_certain else first.region.leaving(role.operation)
    if _side(first) == _side(second) and conflict(first, region, second):
        raise _collision(first, second, is_certain)


def _collision(first: Access, second: Access, is_certain: bool) -> CompileError:
    remedy = "hand the data over in a tw.ring, or give each role its own part"
    if first.space == "global":
        remedy += (
            "; a ring orders what comes before the end of a put or take, and lets its putter run `stages` slots ahead"
        )
    return error_at(
        second.statement.location,
        f"{'refuted: two roles' if is_certain else 'undecided: two roles may'} use {second.name} at the same time",
        cause=f"in one {first.event}, and in another {second.event}; nothing orders the two",
        remedy=remedy,
    )


def _check_multicasts(program: Program, use: RingUse) -> None:
    """Other blocks write the slot as soon as they find it free, whatever this block's putter is doing."""
    loads = {load.operation for load in use.multicasts}
    accesses = [access for role in program.roles for access in role.all_accesses if access.slot] if loads else []
    for write in (access for access in accesses if access.statement.operation in loads):
        for other in accesses:
            is_rival = other is not write and same(other.slot, write.slot) and not _exclude(write, other)
            if is_rival and conflict(write, write.region, other):
                raise error_at(
                    other.statement.location,
                    "refuted: another block may be writing this part of the slot",
                    cause=f"{other.event}, and in every block {write.event}",
                    remedy="leave what is multicast alone until the slot is taken",
                )


def _exclude(first: Access, second: Access) -> bool:
    """Whether they stand on different sides of one branch."""
    homes = {statement.parent: statement.home for statement in first.statement.enclosing()}
    inner = next(statement for statement in second.statement.enclosing() if statement.parent in homes)
    return inner.parent is not None and inner.parent.is_branch and homes[inner.parent] is not inner.home


def _check_sources(program: Program, use: RingUse) -> None:
    """Only its takers learn that a load into a slot has ended, so a meeting orders it only if they have taken it."""
    loads = {load.operation for load in use.loads}
    accesses = [access for role in program.roles for access in role.all_accesses if access.space == "global"]
    for read in (access for access in accesses if access.statement.operation in loads):
        write = next((access for access in accesses if may_meet(read, access)), None)
        if write and not is_level_at_meetings(use, program.names):
            raise error_at(
                read.statement.location,
                f"undecided: this copy may still be reading {read.name} when the roles meet",
                cause=f"{write.event}, and the slots of {use.name} are not proved to be all taken by then",
                remedy="put and take under the same loops and conditions, or write to another tensor",
            )
