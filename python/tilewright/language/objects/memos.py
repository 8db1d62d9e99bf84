"""Helpers that remember their results in a dict of the host's.

Under run-time control flow, nobody knows which results such a dict will hold. That does no harm as long as the
kernel never reads it, and every helper gives the same result with and without them.
"""

from collections.abc import Callable, Hashable

from tilewright.language.objects.cells import Cells, cells_of, refill, same_cells
from tilewright.language.objects.environment import Environment, Watch


class Memos:
    def __init__(self) -> None:
        self._withheld: dict[int, tuple[object, Cells]] = {}  # each dict, and the entries that it may have gained

    def __bool__(self) -> bool:
        return bool(self._withheld)

    def __contains__(self, thing: object) -> bool:
        return id(thing) in self._withheld

    def reached_by(self, environment: Environment) -> bool:
        return any(table in environment for table, _ in self._withheld.values())

    def withhold(self, host: Watch, result: object, call: Callable[[], object]) -> bool:
        """Takes back what `call` has just added to the host's dicts, and says whether those entries are harmless."""
        for _, table in host.changes():
            old, new = host.saved(table), cells_of(table) if isinstance(table, dict) else {}
            if old is None or len(new) <= len(old) or not same_cells(old, dict(list(new.items())[: len(old)])):
                return False
            refill(table, old)
            self._withheld.setdefault(id(table), (table, {}))
        tables = [(table, cells_of(table), gained) for table, gained in self._withheld.values()]
        for table, held, gained in tables:
            refill(table, held | gained)
        results = call(), call()  # with the entries of all other calls, and then with its own too
        for table, held, gained in tables:
            gained.update(list(cells_of(table).items())[len(held) :])
            refill(table, held)
        agree = all(each is result or repr(each) == repr(result) for each in results)
        return agree and isinstance(result, Hashable) and not host.changes()
