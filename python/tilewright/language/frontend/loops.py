"""Loops at run time.

What a loop carries is found by translating its body: first with a guess, then again for as long as the types at the
end of an iteration call for other types at its start. A loop that can end early is an `scf.while`.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tilewright.language import values
from tilewright.language.builtins.ranges import Counter
from tilewright.language.builtins.tile_grids import TILES_LOOP
from tilewright.language.frontend import regions
from tilewright.language.frontend.joins import Join, Path
from tilewright.language.objects.cells import Unusable
from tilewright.language.objects.scopes import ABSENT, Exits, Frame
from tilewright.language.objects.state import Snapshot
from tilewright.language.promotion import as_number
from tilewright.language.trace import Region, current, current_line, error
from tilewright.language.values import Condition, Value
from tilewright_dialect import types
from tilewright_dialect.dtypes import BOOL, FLOAT64, INT64
from tilewright_dialect.errors import CompileError
from tilewright_dialect.structure import Loop

_MOST_ATTEMPTS = 32

Iteration = Callable[[Any], Condition]  # translates the body for an item; gives a `while` loop's next condition


class LoopBuilder:
    """Translates one loop. `start` is a `for` loop's counter, or the first value of a `while` loop's condition."""

    def __init__(self, frames: Sequence[Frame], start: Counter | Condition, iteration: Iteration) -> None:
        self._trace = current()
        self._frame = frames[-1]
        self._counter = start if isinstance(start, Counter) else None
        self._enters = start.runs if isinstance(start, Counter) else start
        self._iteration = iteration
        self._kind = TILES_LOOP if self._counter and self._counter.independent else "loop"
        self._before = Snapshot(self._frame.heap, frames)

    def build(self, assigned: Sequence[str]) -> None:
        """`assigned` names the variables that the body appears to change."""
        if self._enters is False:
            return
        try:
            self._settle(self._guess(assigned, numbers=False))
        except CompileError as failure:
            # A number that the loop changes is a constant only in the first attempt, where 1 / count may fail.
            if self._before.host.changes():
                raise
            self._before.settle(f"the {self._kind} at line {current_line()}")
            self._before.restore()
            if all(as_number(self._frame.scope.variables.get(name)) is None for name in assigned):
                raise
            try:
                self._settle(self._guess(assigned, numbers=True))
            except CompileError:
                raise failure from failure.__cause__

    def _guess(self, assigned: Sequence[str], numbers: bool) -> Path:
        def varied(held: Any) -> Any:
            if isinstance(held, Value):
                return _another(held)
            if isinstance(held, list):
                held[:] = (_another(item) if isinstance(item, Value) else item for item in held)
            elif numbers and (number := as_number(held)) is not None:
                return _another(number)
            return held

        variables = self._frame.scope.variables
        variables.update({name: varied(variables[name]) for name in assigned if name in variables})
        guess = Path(self._before.again())
        self._before.restore()
        return guess

    def _join(self, label: str, end: Path) -> Join:
        """Joins the state before the loop with that after an iteration, for the cells that had a value before."""
        join = Join(label, self._before, Path(self._before), end, is_loop=True)
        for container in self._before.containers:
            first, second = self._before.cells(container), end.state.cells(container)
            if container is self._frame.scope.variables:
                second = {name: held if isinstance(held, Unusable) else second[name] for name, held in first.items()}
            join.add(container, first, second)
        return join

    def _settle(self, end: Path) -> None:
        for _ in range(_MOST_ATTEMPTS):
            with regions.scratch_blocks(1) as (block,):
                body = Region(block, self._kind, self._trace.region)
                head = self._join(body.label, end)
                expected = head.outline
                with self._trace.inside(body):
                    again, exits = self._translate(head)
                is_spoiled = self._before.settle(body.label)  # the next attempt then finds the line that is at fault
                end = Path(self._before.again(), body)
                join = self._join(body.label, end)
                if join.outline == expected and not is_spoiled:
                    self._finish(join, body, again, exits)
                    return
            self._before.restore()
        raise error(
            "the types of this loop's variables do not settle",
            cause="each iteration gives some variable another type",
            remedy="give every variable that the loop changes its final type before the loop",
        )

    def _translate(self, head: Join) -> tuple[Condition, Exits]:
        block = self._trace.region.block
        count = Value.of(_argument(block, types.scalar_type(INT64))) if self._counter else None
        for item in head.carried:
            item.value.bind(_argument(block, item.value.ir_type))
        head.apply()
        again = self._iteration(self._counter.item(count) if self._counter and count is not None else None)
        self._frame.drop_provisionals()
        exits = copy.copy(self._frame.exits)
        self._frame.exits.clear()  # an iteration starts with no jump under way
        return again, exits

    def _first_assigned(self, join: Join, label: str) -> dict[str, object]:
        """What becomes of the variables that had no value before the loop."""
        variables = self._frame.scope.variables
        known = {name for name, held in self._before.cells(variables).items() if not isinstance(held, Unusable)}
        not_run = Unusable(f"it is first assigned in {label}, which may not run", "assign it before the loop")
        return {
            name: join.cell(ABSENT, held) if self._enters is True or isinstance(held, Unusable) else not_run
            for name, held in variables.items()
            if name not in known
        }

    def _finish(self, join: Join, body: Region, again: Condition, exits: Exits) -> None:
        read_by_body = len(join.carried)
        fresh = self._first_assigned(join, body.label)
        returned, result = join.cell(False, exits.returned), join.cell(ABSENT, exits.result)
        for item in join.carried[read_by_body:]:
            _argument(body.block, item.value.ir_type)
        initial = [item.source(0) for item in join.carried]
        with self._trace.inside(body):
            yielded = [item.source(1) for item in join.carried]
        arguments = list(body.block.arguments)[1 if self._counter else 0 :]
        if self._counter and exits.broke is False:
            results = self._emit_for(self._counter, body, initial, yielded)
        else:
            results = self._emit_while(body, again, exits.broke, initial, yielded)
        for item, first, argument, last, final in zip(join.carried, initial, arguments, yielded, results, strict=True):
            item.value.bind(first if last == argument else final)
            if last == argument:
                argument.replace_all_uses_with(first)

        join.apply()
        self._frame.scope.variables.update(fresh)
        endless = self._counter is None and self._enters is True and again is True
        left_only_by_return = endless and exits.broke is exits.returned and returned is not False
        self._frame.exits.set_all(True if left_only_by_return else returned)
        self._frame.exits.result = result

    def _emit_for(
        self, counter: Counter, body: Region, initial: list[ir.Value], yielded: list[ir.Value]
    ) -> list[ir.Value]:
        regions.end(body.block, yielded)
        bounds = [values.convert(bound, INT64).handle for bound in (counter.start, counter.stop, counter.step)]
        loop = Loop(regions.build_for(bounds, initial, body.block))
        (loop.stages, loop.unroll), loop.independent = counter.hints, counter.independent
        return list(loop.operation.results)

    def _emit_while(
        self, body: Region, again: Condition, broke: Condition, initial: list[ir.Value], yielded: list[ir.Value]
    ) -> list[ir.Value]:
        counter, enters = self._counter, self._enters
        if counter:
            first = values.convert(counter.start, INT64)
            enters, initial = first < counter.stop, [first.handle, *initial]
        with self._trace.inside(body):
            if counter:
                count = Value.of(body.block.arguments[0])
                again, yielded = counter.continues_after(count), [(count + counter.step).handle, *yielded]
            goes_on = again if broke is False else values.negation(broke) & again
            regions.end(body.block, [*yielded, values.as_value(goes_on).handle])
            _argument(body.block, types.scalar_type(BOOL))
        loop = regions.build_while([*initial, values.as_value(enters).handle], body.block)
        return list(loop.results)[1 if counter else 0 : -1]


def _another(given: values.Operand) -> Value:
    """Stands for what an iteration makes of `given`, if that is of the same kind."""
    guess = Value(values.common_dtype(given), values.shape_of(given))
    if guess.dtype.is_float and values.has_float64(given):
        guess.wide = Value(FLOAT64, ())
    return guess


def _argument(block: ir.Block, type_: ir.Type) -> ir.Value:
    return block.add_argument(type_, ir.Location.current)
