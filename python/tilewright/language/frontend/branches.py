"""Choices made at run time."""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tilewright.language import values
from tilewright.language.frontend import regions
from tilewright.language.frontend.joins import Carried, Join, Path
from tilewright.language.objects.cells import Unusable
from tilewright.language.objects.scopes import ABSENT, Frame, Provisional
from tilewright.language.objects.state import Snapshot
from tilewright.language.trace import Region, current
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op

Action = Callable[[], object]

_MOST_SPECULATED = 8
_NEVER_SPECULATED = (ops.FloorDiv, ops.Mod)  # the branch may be what keeps the divisor from being zero


def branch(
    frames: Sequence[Frame],
    condition: Value,
    on_true: Action,
    on_false: Action,
    rest: Action | None = None,
    *,
    speculate: bool = False,
) -> object:
    """Translates both actions, and gives the result of whichever runs.

    If just one of them always jumps away, `rest` is translated at the end of the other, which saves testing a flag.
    With `speculate`, actions that have no effect are both run whatever they cost.
    """
    trace, frame = current(), frames[-1]
    outcome: dict[str, object] = {}
    before = Snapshot(frame.heap, [outcome, *frames])
    test = condition.handle
    with regions.scratch_blocks(2) as blocks:
        arms = [Region(block, "branch", trace.region) for block in blocks]
        paths = []
        for arm, action in zip(arms, (on_true, on_false), strict=True):
            before.restore()
            with trace.inside(arm):
                outcome["result"] = action()
            before.settle(arm.label)
            paths.append(Path(before.again(), arm))
        staying = [side for side, path in enumerate(paths) if not _flag(path, frame, "skipping")]
        if rest and len(staying) == 1:
            path = paths[staying[0]]
            path.state.restore()
            with trace.inside(arms[staying[0]]):
                rest()
            before.settle(arms[0].label)
            path.state = before.again()

        join = Join(arms[0].label, before, *paths, is_loop=False)
        for container in before.containers:
            first, second = (path.state.cells(container) for path in paths)
            if container is frame.scope.variables:
                first, second = _with_dead(paths[0], frame, first, second), _with_dead(paths[1], frame, second, first)
            join.add(container, first, second)
        _build(test, arms, join.carried, speculate)
        join.apply()
    return outcome["result"]


def unless_skipping(frames: Sequence[Frame], action: Action) -> None:
    """Runs `action` on the paths where no jump is under way."""
    frame = frames[-1]
    exits, flag = frame.exits, frame.exits.skipping

    def skip() -> None:
        vars(exits).update({name: True for name in ("skipping", "broke", "returned") if getattr(exits, name) is flag})

    def go_on() -> None:
        exits.set_all(False)
        exits.result = ABSENT
        frame.confirm_provisionals()
        action()

    if isinstance(flag, Value):
        branch(frames, flag, skip, go_on)
    elif not flag:
        action()


def _flag(path: Path, frame: Frame, name: str) -> bool:
    return path.state.cells(vars(frame.exits))[name] is True


def _with_dead(path: Path, frame: Frame, own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """The variables of a path that jumps away, with those marked that nothing will read."""
    if _flag(path, frame, "returned"):
        outlive = frame.scope.captured if frame.call_site else ()  # nothing runs after the kernel itself returns
        kept = {name: held for name, held in own.items() if name in outlive}
        return {name: held if own.get(name, ABSENT) is held else ABSENT for name, held in other.items()} | kept
    if _flag(path, frame, "skipping"):
        unset = [name for name in other if name not in own or isinstance(own[name], Unusable)]
        return own | dict.fromkeys(unset, Provisional(ABSENT))
    return own


def _is_cheap(block: ir.Block) -> bool:
    """Whether running `block` needlessly costs less than a branch around it, and does no harm."""
    return len(block.operations) <= _MOST_SPECULATED and all(
        isinstance(op := as_tile_op(view), ops.Elementwise | ops.Constant | ops.Dim | ops.Position)
        and not isinstance(op, _NEVER_SPECULATED)
        and types.is_scalar(op.operation.result.type)
        for view in block
    )


def _is_harmless(block: ir.Block) -> bool:
    return all((op := as_tile_op(view)) and op.is_removable and not isinstance(op, _NEVER_SPECULATED) for view in block)


def _build(test: ir.Value, arms: Sequence[Region], everything: Sequence[Carried], speculate: bool) -> None:
    trace, carried = current(), []
    for item in everything:
        if all(isinstance(source, bool) for source in item.sources):
            item.value.bind(test if item.sources[0] else ops.Not.build(test))
        else:
            carried.append(item)
    yielded = []
    for side, arm in enumerate(arms):
        with trace.inside(arm):
            yielded.append([item.source(side) for item in carried])
    then, otherwise = (arm.block for arm in arms)

    may_run = _is_harmless if speculate else _is_cheap
    if not any(item.value.shape for item in carried) and may_run(then) and may_run(otherwise):
        for arm in arms:
            regions.inline(arm.block, trace.region.block)
            arm.inlined_into = trace.region if speculate else None  # a generator may go on from what it computed there
        for item, if_true, if_false in zip(carried, *yielded, strict=True):
            item.value.bind(_chosen(item, test, if_true, if_false))
        return
    if not carried and not len(then.operations):
        test, then, otherwise = ops.Not.build(test), otherwise, then
    has_else = bool(carried or len(otherwise.operations))
    regions.end(then, yielded[0])
    regions.end(otherwise, yielded[1])
    op = regions.build_if(test, then, otherwise if has_else else None)
    for item, result in zip(carried, op.results, strict=True):
        item.value.bind(result)


def _chosen(item: Carried, test: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
    if item.value.dtype.kind == "bool" and item.sources[1] is False:
        return ops.And.build(test, if_true)
    if item.value.dtype.kind == "bool" and item.sources[0] is True:
        return ops.Or.build(test, if_false)
    return values.select(Value.of(test), Value.of(if_true), Value.of(if_false)).handle
