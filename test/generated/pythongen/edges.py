"""Integers at the edges of every type: in arithmetic, loop bounds, sizes and indices."""

from kernelgen.case import ArraySpec
from kernelgen.draft import INTEGERS

from pythongen.model import LIMITS, fits, promoted

BLOCKS = 6
_POWERS = [sign * (1 << bits) + by for bits in (7, 8, 15, 16, 24, 31, 32, 53) for sign in (1, -1) for by in (-1, 0, 1)]


def _edge(d, dtype):
    low, high = LIMITS[dtype]
    ends, small = (low, low + 1, high, high, high - 1, high - 3, high // 2 + 1), (0, 1, -1, 2, 3, -3, 7, 31, 32, 63, 64)
    return d.pick(*(number for number in d.pick(ends, ends, small, small, _POWERS) if fits(number, dtype)))


def _literal(d, dtype):
    return f"({_edge(d, dtype) or 5})"


def _dtype(d):
    return d.pick("int64", "int64", "int32", *INTEGERS)


def _input(d, dtype):
    return d.argument("e", ArraySpec(dtype, (BLOCKS + 1,), (1,), 0, [_edge(d, dtype) for _ in range(BLOCKS + 1)]))


def _leaf(d, dtype):
    """Always a scalar, never a literal, so that its type does not depend on the path taken."""
    if (known := [name for name, its_type in d.scope.typed if its_type == dtype]) and d.chance(0.6):
        return d.pick(*known)
    match d.weighted({"load": 6, "argument": 1, "constant": 1, "small": 1, "extent": 1}):
        case "load":
            return f"{_input(d, dtype)}[row]"
        case "constant":
            return f"tw.full((), {_edge(d, dtype)}, tw.{dtype})"
        case "argument":
            text = d.hidden(_edge(d, "int64"))
        case "small":
            text = d.pick("row", "a", f"(row + {_literal(d, 'int64')})")
        case "extent":
            text = f"{_long_tensor(d)}.shape[0]"
    return text if dtype == "int64" else f"{text}.to(tw.{dtype})"


def _long_tensor(d):
    extent = d.pick(0, 1, (1 << 31) - 1, 1 << 31, (1 << 32) + 1, 1 << 48)
    d.uses("extreme size")
    return d.argument("long", ArraySpec("int64", (extent,), (0,), 0, "poison"))


_BINARY = (
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "&", "^", "//", "//", "%", "%", "<<", ">>", ">>")),
    *("tw.cdiv({}, {})", "tw.cdiv({}, {})", "tw.minimum({}, {})", "tw.maximum({}, {})"),
)


def _scalar(d, dtype, depth):
    if not depth:
        return _leaf(d, dtype)
    first = _scalar(d, dtype, depth - 1)
    match d.weighted({"binary": 6, "unary": 1, "converted": 1, "choice": 1.5}):
        case "unary":
            return d.pick("(-{})", "(~{})", "abs({})").format(first)
        case "converted":
            return f"{_scalar(d, _dtype(d), depth - 1)}.to(tw.{dtype})"
        case "choice":
            forms = ("min({}, {})", "max({}, {})", "({} if {c} else {})", "tw.where({c}, {}, {})")
            form = d.pick(*forms)
            return form.format(first, _leaf(d, dtype), c=_comparison(d) if "{c}" in form else "")
    other = d.pick(None, None, dtype, d.pick(*(each for each in INTEGERS if promoted(dtype, each))))
    operands = [first, _leaf(d, other) if other else _literal(d, dtype)]
    text = d.pick(*_BINARY).format(*operands[:: d.pick(1, 1, -1)])
    return text if promoted(dtype, other or dtype) == dtype else f"{text}.to(tw.{dtype})"


def _any_scalar(d, depth=0):
    return _scalar(d, _dtype(d), depth)


def _comparison(d):
    other = _any_scalar(d) if d.chance(0.5) else _literal(d, _dtype(d))
    return f"{_any_scalar(d, d.pick(0, 1))} {d.pick('<', '<=', '>', '>=', '==', '!=')} {other}"


def _result(d):
    """A column of `out` that is added to, so that no result hides another."""
    return f"out[row, {d.pick(1, 2, 3, 4, 5)}]"


def _arithmetic(d):
    d.line(f"{_result(d)} += {_any_scalar(d, d.pick(1, 2))}.to(tw.int64)")


def _tile_and_scalar(d):
    dtype = _dtype(d)
    tile = f"tw.load({_input(d, dtype)}, (row,), (2,))"
    operands = [tile, _any_scalar(d) if d.chance(0.7) else _literal(d, dtype)][:: d.pick(1, 1, -1)]
    form = d.pick(*_BINARY, f"tw.where({tile} < {_any_scalar(d) if d.chance(0.2) else 3}, {{}}, {{}})")
    d.line(f"tw.store(out[row], ({d.pick(2, 4)},), {form.format(*operands)}.to(tw.int64))")


def _variable(d):
    if d.scope.typed and d.chance(0.7):
        name, dtype = d.pick(*d.scope.typed)
        d.line(f"{name} = {_scalar(d, dtype, 1)}")
    else:
        new_variable(d)


def new_variable(d):
    dtype = _dtype(d)
    d.line(f"{(name := d.name('t'))} = {_leaf(d, dtype)}")
    d.scope.typed.append((name, dtype))


def _branch(d):
    with d.block(f"if {_comparison(d)}:"):
        d.scope.is_run_time = True
        d.line(d.fill(f"{d.pick(*d.scope.variables)} += $k"))
        d.pick(_arithmetic, _variable)(d)


def _loop(d):
    start, stop = (d.pick(_any_scalar, _any_scalar, lambda d: _literal(d, "int64"))(d) for _ in range(2))
    step = d.pick("", "", ", -1", ", 3", f", {_literal(d, 'int64')}", f", {_literal(d, 'int64')}", None)
    step = f", {_any_scalar(d)} | 1" if step is None else step
    counter, trips = d.name("j"), d.name("i")
    d.line(f"{trips} = 0")
    if is_short := d.chance(0.5):  # with no `break`, the compiler counts the iterations beforehand
        near, far = _literal(d, "int64"), d.pick("(1 << 62)", "(1 << 63) - 1", "-(1 << 62)", "-(1 << 63)")
        last = _leaf(d, "int64")
        bounds = d.pick(f"{start}, {stop}, {far}", f"{last}, {last} + 3", f"{near} - row % 3, {near}")
    with d.block(f"for {counter} in range({bounds if is_short else f'{start}, {stop}{step}'}):"):
        d.line(f"{trips} += 1")
        d.line(f"{_result(d)} ^= {counter}")
        if not is_short:
            with d.block(f"if {trips} == 3:"):
                d.line("break")
    d.line(f"{_result(d)} += {trips}")


def _index(d):
    tensor = d.pick("x", "x", None) or _long_tensor(d)
    forms = ("{t}[{}]", "len({t}[{}:])", "len({t}[{}:{}])", "{t}[:{}][-1]", "tw.cdiv({t}[{}:].shape[0], {n})")
    form = d.pick(*forms, "tw.load({t}, ({},), (4,))[-1]", "len({t}[{n}:])", "len({t}[:{n}])", "{t}[{n}]")
    scalars = (_any_scalar(d, d.pick(0, 0, 1)) for _ in range(form.count("{}")))
    d.line(f"{_result(d)} += {form.format(*scalars, t=tensor, n=_literal(d, 'int64'))}")


_STATEMENTS = {
    "arithmetic": _arithmetic,
    "tile and scalar": _tile_and_scalar,
    "variable": _variable,
    "comparison": _branch,
    "loop bounds": _loop,
    "index": _index,
}


def statement(d):
    if d.scope.in_kernel:
        name = d.pick("arithmetic", *_STATEMENTS)
        _STATEMENTS[name](d)
        d.uses(f"extreme {name}")
