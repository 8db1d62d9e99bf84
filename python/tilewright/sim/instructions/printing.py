"""`vprintf`, the call behind a kernel's `printf`. Its text goes to standard error."""

import re
import struct
import sys

import numpy as np

from tilewright.sim.addressing import Target, resolve, validate
from tilewright.sim.decoder import Decoder, Reader
from tilewright.sim.footprints import LOAD
from tilewright.sim.lanes import WIDTH, Lanes, lanes_where
from tilewright.sim.layout import Symbol
from tilewright.sim.machine import Step, Warpgroup
from tilewright.sim.report import Site
from tilewright.sim.syntax import Name

_CONVERSION = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)([hlz]*)([diouxXcfFeEgGsp%])")


def print_formatted(ins: Decoder, guard: Reader) -> Step:
    symbols = [ins.lookup(item) for item in ins.items(ins.operands[-1], 2) if isinstance(item, Name)]
    offsets = [symbol.offset for symbol in symbols if isinstance(symbol, Symbol) and symbol.space == "local"]
    if len(offsets) != 2:
        raise ins.error("vprintf takes two .param variables")
    site = ins.site

    def step(group: Warpgroup) -> None:
        for lane in lanes_where(guard(group) & group.lanes.mask).singles():
            thread = _Thread(group, site, lane)
            text = thread.format(*(thread.read("local", offset, "Q") for offset in offsets))
            if not group.cluster.is_replay:
                sys.stderr.write(text)

    return step


class _Thread:
    def __init__(self, group: Warpgroup, site: Site, lane: Lanes) -> None:
        self.group, self.site, self.lane = group, site, lane

    def read(self, space: str | None, address: int, code: str) -> int:
        """One value, of the type that `code` names to `struct`."""
        size = struct.calcsize(code)
        target: Target = resolve(self.group, self.site, space, np.full(WIDTH, address % (1 << 63)), self.lane)[0]
        validate(self.group, self.site, target, size, 1, LOAD)
        return struct.unpack(code, target.memory.read(target.starts, size).tobytes())[0]

    def string(self, address: int) -> str:
        raw = bytearray()
        while byte := self.read(None, address + len(raw), "B"):
            raw.append(byte)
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
