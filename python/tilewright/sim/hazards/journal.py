"""Records a cluster's global stores, so that it can be run again from the same start and the two runs compared."""

import zlib

from tilewright.sim.lanes import Array
from tilewright.sim.machine.memory import Memory
from tilewright.sim.report import Site


class Journal:
    def __init__(self) -> None:
        self.checksums: dict[Site, int] = {}
        self._saved: dict[tuple[Memory, bytes, int], tuple[Array, Array]] = {}

    def write(self, site: Site, memory: Memory, starts: Array, rows: Array) -> None:
        where, size = starts.tobytes(), rows.shape[1]
        if (memory, where, size) not in self._saved:
            self._saved[memory, where, size] = starts, memory.read(starts, size)
        self.checksums[site] = zlib.crc32(where + rows.tobytes(), self.checksums.get(site, 0))
        memory.write(starts, rows)

    def undo(self) -> "Journal":
        """Restores the memory as it was, and returns the journal that would undo that."""
        redo = Journal()
        for key, (starts, _) in self._saved.items():
            redo._saved[key] = starts, key[0].read(starts, key[2])
        for (memory, _, _), (starts, rows) in reversed(self._saved.items()):
            memory.write(starts, rows)
        return redo
