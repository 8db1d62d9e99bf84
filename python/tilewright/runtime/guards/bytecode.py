"""What a code object reads from outside itself, found from its instructions."""

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Literal, NamedTuple

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}


class Item(NamedTuple):
    """A subscript by a literal."""

    key: object


Step = str | Item  # a string is an attribute's name


class Path(NamedTuple):
    """A variable, and the attributes and items taken straight from it: `config.tiles[0]` has two steps."""

    scope: Literal["global", "local"]  # a captured variable counts as a local
    name: str
    steps: tuple[Step, ...]


class Reads(NamedTuple):
    """Those of a function and of the functions and comprehensions inside it, on every branch."""

    paths: tuple[Path, ...]
    names: frozenset[str]  # of globals and attributes, and strings that could name one
    imports: tuple[str, ...]  # a relative one keeps its dots


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    paths, imports = list(_paths(instructions)), list(_imports(instructions))
    names = {*code.co_names, *_strings(code.co_consts)}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            reads = reads_of(inner)
            paths += [path for path in reads.paths if path.scope == "global" or path.name in inner.co_freevars]
            names |= reads.names
            imports += reads.imports
    return Reads(tuple(dict.fromkeys(paths)), frozenset(names), tuple(imports))


def _paths(instructions: Sequence[dis.Instruction]) -> Iterator[Path]:
    for position, instruction in enumerate(instructions):
        opname, operand = instruction.opname, instruction.argval
        if opname in _GLOBAL_LOADS:
            yield Path("global", operand, tuple(_steps(instructions, position + 1)))
        elif "LOAD_FAST" in opname or (opname.startswith("LOAD_") and opname.endswith("DEREF")):
            *earlier, last = operand if isinstance(operand, tuple) else (operand,)  # Python 3.13 fuses pairs
            yield from (Path("local", name, ()) for name in earlier)
            yield Path("local", last, tuple(_steps(instructions, position + 1)))


def _steps(instructions: Sequence[dis.Instruction], position: int) -> Iterator[Step]:
    while True:  # code never ends with a load
        instruction = instructions[position]
        if instruction.opname in _ATTRIBUTE_LOADS:
            yield instruction.argval
            position += 1
        elif instruction.opname in _CONSTANT_LOADS and _is_subscript(instructions[position + 1]):
            if type(instruction.argval) not in (int, str):
                return
            yield Item(instruction.argval)
            position += 2
        else:
            return


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


def _imports(instructions: Sequence[dis.Instruction]) -> Iterator[str]:
    for position, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level = instructions[position - 2].argval
            yield "." * level + instruction.argval


def _strings(constants: tuple[object, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple):
            yield from _strings(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant
