"""Parses the text of an instruction's operands. Faults are `ValueError`s, to which the caller adds the line."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache

from tilewright.sim.ptx.syntax import Address, FloatBits, Name, Operand, Pair, Vector

IDENTIFIER = r"[A-Za-z_$%][\w$]*+"
_NAME = re.compile(rf"(!?)\s*({IDENTIFIER}(?:\.[a-z]+)?)\s*(?:([+-].*)|\[([^\]]*)\])?", re.ASCII | re.DOTALL)
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_INTEGER = re.compile(r"\b(0[xX][0-9a-fA-F]+|0[bB][01]+|(?<![.\d])\d+(?![.\d]))U?\b", re.ASCII)
_ARITHMETIC = re.compile(r"[-+*/<>&|^~() .eE0-9]+")
_PUNCTUATION = re.compile(r"[][{}(),]")
_BRACKET = re.compile(r"[][{}()]")
_LONGEST_CONSTANT = 200
_DEEPEST_NESTING = 8

_OPERATORS: dict[type, Callable[..., int | float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if isinstance(a + b, float) else abs(a) // abs(b) * (1 if a * b > 0 else -1),
    ast.LShift: lambda a, b: a << (b & 63),
    ast.RShift: lambda a, b: a >> (b & 63),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


def split_commas(text: str) -> list[str]:
    """Splits at the commas outside any bracket."""
    if not _BRACKET.search(text):
        return [part.strip() for part in text.split(",")] if text.strip() else []
    parts, depth, start = [], 0, 0
    for found in _PUNCTUATION.finditer(text):
        mark = found[0]
        if mark != ",":
            depth += 1 if mark in "[{(" else -1
            if not 0 <= depth <= _DEEPEST_NESTING:
                break
        elif not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    if depth:
        raise ValueError("the brackets do not match")
    last = text[start:].strip()
    return [*parts, last] if parts or last else []


def parse_operands(text: str) -> tuple[Operand, ...]:
    return tuple(map(parse_operand, split_commas(text)))


@lru_cache(maxsize=1 << 16)
def parse_operand(text: str) -> Operand:
    if not text:
        raise ValueError("an operand is missing")
    ends, inside = text[0] + text[-1], text[1:-1]
    if ends == "[]":
        return _address(inside)
    if ends == "{}" or (ends == "()" and re.match(rf"\s*({IDENTIFIER}|$)", inside)):
        return Vector(parse_operands(inside))
    first, bar, second = text.partition("|")
    if bar and "|" not in second and _NAME.fullmatch(second.strip()):
        return Pair(parse_operand(first.strip()), parse_operand(second.strip()))
    if text != "WARP_SZ" and (name := _NAME.fullmatch(text)):
        offset = name[3] or name[4]
        return Name(name[2], bool(name[1]), parse_integer(offset) if offset else 0)
    return parse_constant(text)


def parse_constant(text: str) -> int | float | FloatBits:
    if bits := _FLOAT_BITS.fullmatch(text):
        return FloatBits(int(bits[1] or bits[2], 16), 4 if bits[1] else 8)
    try:
        if len(text) > _LONGEST_CONSTANT:
            raise SyntaxError
        if text.isdecimal() and (text[0] != "0" or text == "0"):
            return int(text)
        python = _INTEGER.sub(lambda found: str(_literal(found[1])), " ".join(text.replace("WARP_SZ", "32").split()))
        if not _ARITHMETIC.fullmatch(python):
            raise SyntaxError
        return _evaluate(ast.parse(python, mode="eval").body)
    except (SyntaxError, ArithmeticError, KeyError, TypeError, ValueError):
        raise ValueError(f"cannot read {text[:40]!r} as an operand") from None


def parse_integer(text: str) -> int:
    value = parse_constant(text.strip())
    if not isinstance(value, int):
        raise ValueError(f"{text.strip()!r} is not an integer")
    return value


def _literal(digits: str) -> int:
    return int(digits, 8) if digits.isdecimal() and digits[0] == "0" else int(digits, 0)


def _evaluate(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](_evaluate(node.operand))
        case ast.BinOp():
            return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    raise SyntaxError


def _address(text: str) -> Address:
    match parse_operands(text):
        case (int(offset),):
            return Address(None, offset)
        case (Name(base, False, offset),):
            return Address(Name(base), offset)
        case (Name(base, False, offset), Vector(coordinates)):
            return Address(Name(base), offset, coordinates)
    raise ValueError(f"cannot read '[{text[:40]}]' as an address")
