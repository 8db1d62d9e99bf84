"""Assignments, aliases, control flow and helpers."""

from contextlib import contextmanager

from pythongen import edges
from pythongen.phrases import KINDS, SAME_OBJECT
from pythongen.script import Scope


def statements(d, count):
    for _ in range(count):
        room = max(0, 4 - d.depth) if len(d.lines) < 22 else 0
        weights = {assignment: 4, change: 4, new_thing: 0.4, alias: 1.5, jump: 1.5, edges.statement: d.edginess}
        weights |= {branch: room, run_time_loop: room * 0.7, unrolled_loop: room * 0.4, while_loop: room * 0.3}
        d.favoured(weights)(d)


def new_number(d, text):
    d.line(f"{(name := d.name('v'))} = {text}")
    d.scope.numbers.append(name)
    d.scope.variables.append(name)


def new_thing(d, kind=None):
    kind = kind or d.pick(*KINDS, *(kind for _, kind in d.scope.things * 8))
    d.line(f"{(name := d.name('o'))} = {d.new(kind)}")
    d.scope.things.append((name, kind))


def assignment(d):
    first, second, name = d.place(), d.place(), d.pick(*d.scope.variables)
    forms = (
        *(f"{first} {operator} $e" for operator in ("=", "+=", "+=", "-=", "^=")),
        *(f"{first} = {second} + $e", f"{first}, {second} = {second}, {first} + $e", f"{first} = {second} = $e"),
        *(f"{first}, *_ = $q", f"{first} += ({name} := $e) - {name} // 2", f"{first}, {second} = ordered($e, $e)"),
    )
    d.line(d.fill(d.pick(*forms)))


def change(d):
    if d.scope.helpers and d.chance(0.3):
        d.line(d.call(0))
    elif text := d.about("statements", 0):
        d.line(text)
    else:
        assignment(d)


def alias(d):
    if not d.scope.things:
        return assignment(d)
    thing, other = d.pick(*d.scope.things), d.name("o")
    forms = [f"{other} = {d.pick(*SAME_OBJECT)}" for _ in range(3)]
    if thing[1].name != "iterator":  # Python cannot copy a generator
        forms += [f"{other} = copy.copy($v)", "?$v = copy.copy($w)"]
    if thing[1].is_carried or d.dares():
        forms += [f"{other} = $v if $c else $w", f"$v = {d.new(thing[1])}"]
        forms += ["?$v = $w", f"?{other} = $v; $v = $w", "!$v = $w if $c else $v"]
    text = d.fill(d.phrase(forms), 0, thing)
    for line in text.split("; "):
        d.line(line)
    if text.startswith(other):
        d.scope.things += [(other, thing[1])]
        change(d)
    d.uses("alias")


def jump(d):
    ways = ["break", "continue"] * 2 * d.scope.in_loop + ["return $e"] * 3 * d.scope.in_helper
    if not ways and d.chance(0.8):
        return assignment(d)
    way = d.pick(*ways or ["return"])
    with d.block(f"if {d.condition(0)}:"):
        d.scope.is_run_time = True
        statements(d, d.pick(0, 0, 1))
        d.line(d.fill(way, 0))
    d.scope.is_run_time = True
    d.uses(way.removesuffix(" $e") + " from a helper" * way.endswith("$e"))


def _body(d, header, is_run_time, in_loop=False, numbers=(), constants=()):
    with d.block(header):
        d.scope.is_run_time |= is_run_time
        d.scope.in_loop |= in_loop
        d.scope.numbers += [*numbers] * 2
        d.scope.constants += constants
        statements(d, d.pick(1, 1, 2, 2, 3))


def branch(d):
    is_run_time = d.chance(0.85)
    test = d.pick("$c", "$c", "$c", "$e") if is_run_time else d.pick("$s > 0", "$s", "SETTINGS.get('bias') is None")
    _body(d, d.fill(f"if {test}:"), is_run_time)
    if d.chance(0.15):
        _body(d, d.fill("elif $c:", 0), is_run_time := True)
    if d.chance(0.4):
        _body(d, "else:", is_run_time)
    d.uses("run-time branch" if is_run_time else "constant branch")


def _loop_else(d):
    if d.dares(0.05):
        _body(d, "else:", True)
        d.uses("else of a loop")


def run_time_loop(d):
    bounds = d.pick("$k", "$e % 4", "$a & 3", "min($e, 3)", "$a % 3, 4", "$e % 4, -1, -1", "0, $a % 7, $a % 2 + 2")
    counter, function = d.name("j"), d.pick("range({})", "range({})", "tw.range({}, stages=2)")
    header = d.phrase([f"for {counter} in {function}:"] * 9 + [f"!for {counter} in reversed(range({{}})):"])
    _body(d, d.fill(header.format(bounds), 0), True, True, [counter])
    _loop_else(d)
    if d.dares(0.05):
        d.line(f"{d.place()} += {counter}")
    d.uses("run-time loop")


def unrolled_loop(d):
    first, second = d.name("j"), d.name("j")
    match d.pick("range", "items", "enumerate", "zip", "objects" if d.scope.things else "items"):
        case "range":
            _body(d, f"for {first} in tw.static_range({d.pick('2', '-1, 1')}):", False, True, constants=[first])
        case "items":
            _body(d, d.fill(f"for {first} in $q:", 0), False, True, [first])
        case "enumerate":
            _body(d, d.fill(f"for {first}, {second} in enumerate($q):", -1), False, True, [second], [first])
        case "zip":
            _body(d, d.fill(f"for {first}, {second} in zip($q, ($a, $k)):", 0), False, True, [first, second])
        case "objects":
            thing = d.pick(*d.scope.things)
            header = d.fill(f"for {first} in ($v, $w):", 0, thing)
            d.scope.things.append((first, thing[1]))
            _body(d, header, False, True)
            d.scope.things.pop()
    _loop_else(d)
    d.uses("unrolled loop")


def while_loop(d):
    counter = d.name("i")
    d.line(d.fill(f"{counter} = {d.pick('0', '1', '$a % 3')}"))
    test = d.pick(f"{counter} < 3", f"{counter} < $a % 4", f"{counter} < 3 and $c", "True")
    with d.block(d.fill(f"while {test}:", 0)):
        d.scope.is_run_time = d.scope.in_loop = True
        d.scope.numbers.append(counter)
        d.line(f"{counter} += 1")
        if test == "True":
            with d.block(d.fill(f"if {counter} > $a % 4:")):
                d.line("break")
        statements(d, d.pick(1, 2))
    _loop_else(d)
    d.scope.numbers.append(counter)
    d.uses("while")


@contextmanager
def _in_module(d):
    outer = d.lines, d.depth, d.scope
    d.lines, d.depth, d.scope = d.module, 0, Scope(numbers=["SIZE"], in_kernel=False)
    yield
    d.lines, d.depth, d.scope = outer


def _function(d, name, kind):
    value, subject = d.name("p"), d.name("o")
    with d.block(f"def {name}({f'{subject}, ' * bool(kind)}{value}, by={d.atom()}):"):
        shared = [variable for variable in d.scope.variables if d.chance(0.5)]
        if shared:
            d.line(f"nonlocal {', '.join(shared)}")
            d.uses("nonlocal")
        d.scope.in_helper, d.scope.variables = True, [*shared, value]
        d.scope.numbers += [value, value, "by"]
        d.scope.things += [(subject, kind)] * bool(kind)
        statements(d, d.pick(1, 2))
        d.line(f"return {d.number(0)}")


def helper(d):
    name, kind = d.name("f"), d.pick(None, *(kind for _, kind in d.scope.things))
    if d.chance(0.4):
        with _in_module(d):
            _function(d, name, kind)
        d.uses("helper")
    elif d.chance(0.25):
        kind = None
        d.line(d.fill(f"{name} = lambda value, by=$a: value - by + $e"))
        d.uses("lambda")
    else:
        _function(d, name, kind)
        d.uses("closure")
    d.scope.helpers.append((name, kind))
