"""`vprintf` and `__assertfail`, the calls behind `printf` and `assert`. What is printed goes to standard error."""

import re
import struct
import sys

import numpy as np

from tilewright.sim.hazards.footprints import LOAD
from tilewright.sim.instructions.decoder import Decoder
from tilewright.sim.lanes import WIDTH, Lanes, lanes_where
from tilewright.sim.machine.addressing import Target, resolve, validate
from tilewright.sim.machine.state import Reader, Step, Warpgroup
from tilewright.sim.ptx.layout import Symbol
from tilewright.sim.ptx.syntax import Name
from tilewright.sim.report import Halt, Site

_UP_TO_NUL = re.compile(rb"[^\0]*")
_CONVERSION = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)([hlz]*)([diouxXcfFeEgGsp%])")


def _parameter_offsets(ins: Decoder, function: str, count: int) -> list[int]:
    symbols = [ins.lookup(item) for item in ins.items(ins.operands[-1], count) if isinstance(item, Name)]
    offsets = [symbol.offset for symbol in symbols if isinstance(symbol, Symbol) and symbol.space == "local"]
    if len(offsets) != count:
        raise ins.error(f"{function} takes {count} .param variables")
    return offsets


def _if_any(ins: Decoder, guard: Reader, step: Step) -> Step:
    """A call that every lane skips need not break up a batch."""
    singly = ins.singly(step)
    return lambda group: singly(group) if (guard(group) & group.lanes.mask).any() else None


def _last_printed(group: Warpgroup) -> dict[int, str]:
    """By lane."""
    return {}


def print_formatted(ins: Decoder, guard: Reader) -> Step:
    offsets, site = _parameter_offsets(ins, "vprintf", 2), ins.site

    def step(group: Warpgroup) -> None:
        for lane in lanes_where(guard(group) & group.lanes.mask).singles():
            thread = _Thread(group, site, lane)
            text = thread.format(*(thread.read("local", offset, "Q") for offset in offsets))
            group.state(_last_printed)[lane.first] = text
            if group.cluster.wave.may_print:
                sys.stderr.write(text)

    return _if_any(ins, guard, step)


def fail_assertion(ins: Decoder, guard: Reader) -> Step:
    (message_at, file_at, line_at, *_), site = _parameter_offsets(ins, "__assertfail", 5), ins.site

    def step(group: Warpgroup) -> None:
        for lane in lanes_where(guard(group) & group.lanes.mask).singles():
            thread = _Thread(group, site, lane)
            message, file = (thread.string(thread.read("local", at, "Q")) for at in (message_at, file_at))
            line = thread.read("local", line_at, "I")
            text = f"{file}:{line}: assertion failed in {group.who(lane.first)}: {message}"
            if printed := group.state(_last_printed).get(lane.first):
                text += f"\n  that thread last printed: {printed.rstrip()}"
            group.cluster.findings.hazard("trap", text, site)
            raise Halt

    return _if_any(ins, guard, step)


class _Thread:
    def __init__(self, group: Warpgroup, site: Site, lane: Lanes) -> None:
        self.group, self.site, self.lane = group, site, lane

    def _locate(self, space: str | None, address: int, size: int) -> Target:
        target = resolve(self.group, self.site, space, np.full(WIDTH, address % (1 << 63)), self.lane)[0]
        validate(self.group, self.site, target, size, 1, LOAD)
        return target

    def read(self, space: str | None, address: int, code: str) -> int:
        """One value, of the type that `code` names to `struct`."""
        _, memory, starts = self._locate(space, address, size := struct.calcsize(code))
        return struct.unpack(code, memory.read(starts, size).tobytes())[0]

    def string(self, address: int) -> str:
        _, memory, starts = self._locate(None, address, 1)
        raw = next(_UP_TO_NUL.finditer(memory.data.data, int(starts[0])))[0]
        self._locate(None, address + len(raw), 1)
        return raw.decode(errors="replace")

    def format(self, template: int, arguments: int) -> str:
        """The arguments lie one after another, each at its own alignment."""

        def convert(found: re.Match[str]) -> str:
            nonlocal arguments
            style, length, letter = found.groups()
            if letter == "%":
                return letter
            code = "Q" if letter in "sp" or length.strip("h") else "I"
            code = "d" if letter in "fFeEgG" else code.lower() if letter in "di" else code
            size = struct.calcsize(code)
            arguments += -arguments % size + size
            value = self.read(None, arguments - size, code)
            if letter in "sc":
                return f"%{style}s" % (self.string(value) if letter == "s" else chr(value & 0xFF))
            return f"{value:#x}" if letter == "p" else f"%{style}{letter}" % value

        return _CONVERSION.sub(convert, self.string(template))
