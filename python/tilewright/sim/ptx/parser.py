"""Parses PTX text into a `Module`. It reads structure only: what an opcode means is the decoder's business."""

import math
import re
import unicodedata

from tilewright.sim.ptx.operand_parser import IDENTIFIER, parse_integer, parse_operands, split_commas
from tilewright.sim.ptx.scalars import DTYPES
from tilewright.sim.ptx.syntax import Function, Instruction, Module, Name, Scope, SourceLine, Variable
from tilewright.sim.report import SimulationError, refusal

MAX_TEXT = 64 << 20
_MAX_VARIABLE = 1 << 30
_MAX_DEPTH = 200


def _pattern(text: str) -> re.Pattern[str]:
    """White space never gives back what it has matched, so a long run of it costs linear time."""
    return re.compile(re.sub(r"\\s[*+]", r"\g<0>+", text), re.ASCII | re.DOTALL)


_CHARACTERS = r'(?:[^"\\\n]|\\[^\n])*+'
_ESCAPE = re.compile(rb'\\(?:([23][0-7]{2})|([\\"]))')  # control characters stay as they are written
_STRING_OR_COMMENT = _pattern(rf'"{_CHARACTERS}"?|//[^\n]*+|/\*.*?(?:\*/|\Z)')
_UP_TO_STRAY = _pattern(r'[\t !#-~]*+([^\n"])')
_SPACE = _pattern(r"[\s;]*+")
_VERSION = _pattern(r"\.version\s+\d+\.\d+")
_TARGET = _pattern(r"\.target\s+(sm_\d{2,3}[af]?)\b(?:\s*,\s*\w+)*+")
_ADDRESS_SIZE = _pattern(r"\.address_size\s+(\d+)")
_FILE = _pattern(rf'\.file\s+(\d{{1,9}})\s+"({_CHARACTERS})"(?:[ \t]+"({_CHARACTERS})")?(?:\s*,\s*\w+)*+')
_LOC = _pattern(
    r"\.loc\s+(\d{1,9})\s+(\d{1,9})\s+(\d+)"
    r"(?:\s*,\s*function_name\s+[^,\n]++,\s*inlined_at\s+(\d{1,9})\s+(\d{1,9})\s+(\d+))?"
)
_SECTION = _pattern(r"\.section\s+[.\w]+\s*\{[^}]*+\}")
_USED_BYTES = _pattern(r'\.pragma\s+"used_bytes_mask\s+(\w+)"\s*;')
_IGNORED = _pattern(r'\.pragma\s+(?:"[^"\n]*"[\s,]*)++;|\.alias\b[^;]*+;')
_FUNCTION = _pattern(
    r"(?:\.(?:visible|extern|weak)\s+)*+\.(entry|func)\b\s*(?:\(([^)]*+)\))?\s*"
    rf"({IDENTIFIER})\s*(?:\(([^)]*+)\))?([^{{;]*+)([{{;])"
)
_DIRECTIVE = _pattern(r"\.([a-z_]+)((?:\s*,?\s*\d\w*)*+)")
_DECLARATION = _pattern(
    r"(?:\.(?:visible|extern|weak|common)\s+)*+(\.(?:reg|shared|global|const|local|param)\b[^;]*+);"
)
_QUALIFIER = _pattern(r"\s*\.(?:align\s+(\w+)|attribute\s*\([^)]*\)|([\w:]+))")
_DECLARATOR = _pattern(rf"({IDENTIFIER})\s*(?:<\s*(\d{{1,9}})\s*>)?((?:\s*\[[^\]]*\])*+)\s*(?:=\s*(.*))?")
_LABEL = _pattern(rf"({IDENTIFIER})\s*:(?!:)(?:\s*\.(branchtargets|calltargets|callprototype)([^;]*+);)?")
_INSTRUCTION = _pattern(rf"(?:@\s*(!?)\s*({IDENTIFIER})\s+)?([a-z]\w*+(?:\.[\w:]++)*+)([^;]*+);")


def _without_inline_locations(text: str) -> str:
    """LLVM gives line n of an inline assembly statement the source line n below the statement's, which misleads."""
    before, *statements = text.split("// begin inline asm\n")
    parts = (statement.partition("// end inline asm") for statement in statements)
    return "\n".join([before, *((_LOC.sub("", body) if end else body) + end + rest for body, end, rest in parts)])


def parse(text: str) -> Module:
    if len(text) > MAX_TEXT:
        raise SimulationError(f"the PTX is larger than {MAX_TEXT >> 20} MiB; pass a file with only the kernel to check")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\0"))
    text = _without_inline_locations(text)
    parser = _Parser(_STRING_OR_COMMENT.sub(_blank_comment, text))
    try:
        return parser.module()
    except SimulationError:
        raise
    except ValueError as error:
        raise refusal(parser.line, str(error), "fix the statement, or look for a missing ';' after it") from None


def _blank_comment(found: re.Match[str]) -> str:
    return found[0] if found[0][0] == '"' else " " + "\n" * found[0].count("\n")


def _unescaped(text: str) -> str:
    raw = _ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 8)]), text.encode(errors="replace"))
    return raw.decode(errors="replace")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.line = 1
        self._at = 0
        self._counted = 0
        self._module = Module()

    def module(self) -> Module:
        module = self._module
        if not self._more():
            raise refusal(self.line, "the file has no statements", "pass a whole PTX file")
        if not self._take(_VERSION):
            if "\0" in self.text:
                raise refusal(self.line, "the file is binary or UTF-16", "pass PTX text saved as UTF-8")
            remedy = "pass a whole PTX file, with only comments before its .version"
            raise self._stray() or refusal(self.line, f"the text starts with {self._excerpt()!r}, not .version", remedy)
        while self._more():
            if found := self._take(_TARGET):
                module.target = found[1]
            elif found := self._take(_ADDRESS_SIZE):
                if found[1] != "64":
                    raise refusal(self.line, f".address_size is {found[1]}", "compile for 64-bit addresses")
            elif found := self._take(_FILE):
                module.files[int(found[1])] = _unescaped("/".join(filter(None, found.groups()[1:])))
            elif found := self._take(_FUNCTION):
                self._function(found)
            elif found := self._take(_DECLARATION):
                self._declare(found[1], module.scope)
            elif not (self._take(_SECTION) or self._take(_IGNORED) or self._take(_LOC)):
                raise self._unreadable()
        if not module.target:
            raise refusal(self.line, "the module has no .target directive", "add one after .version, such as sm_90a")
        return module

    def _more(self) -> bool:
        """Moves to the start of the next statement."""
        self._take(_SPACE)
        if self._at == len(self.text):
            return False
        self.line += self.text.count("\n", self._counted, self._at)
        self._counted = self._at
        return True

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self._at):
            self._at = found.end()
        return found

    def _excerpt(self) -> str:
        return self.text[self._at : self._at + 60].partition("\n")[0].strip()

    def _stray(self) -> SimulationError | None:
        """A statement with one of these, such as a web page's no-break space, may look quite sound."""
        if not (found := _UP_TO_STRAY.match(self.text, self._at)):
            return None
        character = f"U+{ord(found[1]):04X} {unicodedata.name(found[1], '')}".rstrip()
        return refusal(self.line, f"this line has the character {character}", "remove it, or retype it in ASCII")

    def _unreadable(self) -> SimulationError:
        return self._stray() or refusal(
            self.line, f"cannot read the statement {self._excerpt()!r}", "check that the file is complete, valid PTX"
        )

    def _function(self, header: re.Match[str]) -> None:
        kind, results, name, parameters, tail, opener = header.groups()
        if opener == ";":
            return
        if unknown := _DIRECTIVE.sub("", tail).strip():
            raise ValueError(f"cannot read {unknown[:40]!r} in the header of {name}")
        if name in self._module.functions:
            raise refusal(self.line, f"{name} is defined twice", "rename or remove one definition")
        directives = {key: tuple(map(parse_integer, split_commas(values))) for key, values in _DIRECTIVE.findall(tail)}
        scope = Scope(self._module.scope)
        inputs, outputs = (
            [variable for part in split_commas(text or "") for variable in self._declare(part, scope)]
            for text in (parameters, results)
        )
        function = Function(self.line, name, kind == "entry", inputs, outputs, directives, scope)
        self._module.functions[name] = function
        self._body(function)

    def _body(self, function: Function) -> None:
        scopes, used_bytes = [function.scope], -1
        source: SourceLine | None = None
        seen: dict[tuple[str, ...], SourceLine] = {}
        while self._more():
            scope, mark = scopes[-1], self.text[self._at]
            if mark in "{}":
                self._at += 1
                scopes = [*scopes, Scope(scope)] if mark == "{" else scopes[:-1]
                if not scopes:
                    return
                if len(scopes) > _MAX_DEPTH:
                    raise refusal(self.line, f"braces nest more than {_MAX_DEPTH} deep", "close the earlier ones")
            elif mark == ".":
                if found := self._take(_LOC):
                    caller = found[4] and (
                        seen.get(found.groups()[3:]) or SourceLine(int(found[4]), int(found[5]), None)
                    )
                    source = seen[found.groups()[:3]] = SourceLine(int(found[1]), int(found[2]), caller or None)
                elif found := self._take(_DECLARATION):
                    self._declare(found[1], scope)
                elif found := self._take(_USED_BYTES):
                    used_bytes = parse_integer(found[1])
                elif not self._take(_IGNORED):
                    raise self._unreadable()
            elif found := self._take(_LABEL):
                if found[1] in scope.labels:
                    raise refusal(self.line, f"label {found[1]} is defined twice", "rename one, or put it in braces")
                scope.labels[found[1]] = len(function.body)
                if found[2] == "branchtargets":
                    scope.branch_tables[found[1]] = split_commas(found[3])
            elif found := self._take(_INSTRUCTION):
                guard = Name(found[2], bool(found[1])) if found[2] else None
                operands = parse_operands(found[4])
                function.body.append(Instruction(self.line, found[3], operands, guard, scope, source, used_bytes))
                used_bytes = -1
            else:
                raise self._unreadable()
        raise refusal(self.line, f"the text ends inside {function.name}", "check that the file is not truncated")

    def _declare(self, text: str, scope: Scope) -> list[Variable]:
        qualifiers, align, at = [], 0, 0
        while found := _QUALIFIER.match(text, at):
            at = found.end()
            if found[1] and "ptr" not in qualifiers:  # after .ptr, the alignment is the pointee's
                align = parse_integer(found[1])
            qualifiers.append(found[2])
        element = next((name for name in qualifiers if name in DTYPES), None)
        if element is None or not qualifiers[0] or align & (align - 1) or not 0 <= align <= _MAX_VARIABLE:
            raise ValueError(f"{text[:40].strip()!r} has no supported type and alignment")
        space = qualifiers[0].partition("::")[0]
        size = DTYPES[element].itemsize * next((n for n in (2, 4) if f"v{n}" in qualifiers), 1)
        if space == "reg" and size != DTYPES[element].itemsize:
            raise refusal(self.line, "vector registers are not supported", "declare scalars and group them in braces")
        declared = []
        for part in split_commas(text[at:]) or [""]:
            if not (found := _DECLARATOR.fullmatch(part)):
                raise ValueError(f"cannot read {part[:40]!r} as a name to declare")
            name, count, dimensions, initializer = found.groups()
            extents = [parse_integer(extent.strip() or "0") for extent in re.findall(r"\[([^\]]*)\]", dimensions)]
            if len(extents) > _MAX_DEPTH:
                raise ValueError(f"{name} has more than {_MAX_DEPTH} dimensions")
            total = size * math.prod(extents)
            if not 0 <= total <= _MAX_VARIABLE:
                raise refusal(self.line, f"{name} takes {total} bytes", f"keep it within {_MAX_VARIABLE}")
            variable = Variable(self.line, name, space, element, total, align or size, bool(extents), initializer)
            declared.append(variable)
            if space != "reg":
                scope.variables[name] = variable
            elif count:
                scope.register_ranges[name] = (int(count), element)
            else:
                scope.registers[name] = element
        return declared
