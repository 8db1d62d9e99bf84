"""The names of source files in IR and in PTX, which are all that changes when a source tree is moved."""

import re
from collections.abc import Mapping
from pathlib import PurePath

# Every string is matched, so that the search never starts inside one. A file's name has a line number after it.
_IR_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*)"(:\d)?')
_IR_ESCAPE = re.compile(rb"\\(?:([0-9A-F]{2})|(.))")
_FILE_DIRECTIVE = re.compile(r'^([ \t]*\.file\s+\d+\s+)"(.*)"$', re.MULTILINE)
_C_STRING = re.compile(r"^(\.global .*\.b8 \w+)\[\d+\] = \{([\d, ]+)\};$", re.MULTILINE)
_ASSERTION = "__assertfail"  # the one call that is given a file's name
_PTX_ESCAPES = {ord(character): f"\\{letter}" for character, letter in zip("\\\b\f\n\r\t", "\\bfnrt", strict=True)}


def split_files(ir: str) -> tuple[str, tuple[str, ...]]:
    """The IR with a number in place of each source file's folder, and those files' paths by their numbers."""
    numbers: dict[str, int] = {}

    def numbered(string: re.Match[str]) -> str:
        if not string[2]:
            return string[0]
        return f'"{numbers.setdefault(string[1], len(numbers))}/{PurePath(string[1]).name}"{string[2]}'

    return _IR_STRING.sub(numbered, ir), tuple(map(_from_ir, numbers))


def moved(ptx: str, paths: Mapping[str, str]) -> str:
    """What the PTX would be if it had been compiled from the files that `paths` gives for its own."""
    quoted = {_for_ptx(old): _for_ptx(new) for old, new in paths.items()}
    spelled = {", ".join(map(str, old.encode())): new.encode() for old, new in paths.items()}

    def string(found: re.Match[str]) -> str:
        new = spelled.get(found[2])
        return found[0] if new is None else f"{found[1]}[{len(new) + 1}] = {{{', '.join(map(str, new))}}};"

    ptx = _FILE_DIRECTIVE.sub(lambda found: f'{found[1]}"{quoted.get(found[2], found[2])}"', ptx)
    return _C_STRING.sub(string, ptx) if _ASSERTION in ptx else ptx


def without_folders(ptx: str) -> str:
    """The PTX with a line table that names files alone."""
    return _FILE_DIRECTIVE.sub(lambda found: f'{found[1]}"{PurePath(found[2]).name}"', ptx)


def _from_ir(literal: str) -> str:
    return _IR_ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 16)]), literal.encode()).decode()


def _for_ptx(path: str) -> str:
    def spelling(byte: int) -> str:
        return _PTX_ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 and byte != ord('"') else f"\\{byte:03o}")

    return "".join(map(spelling, path.encode()))
