"""Python as people write it, with holes that `Script.fill` fills. Phrases are parted by ` ¦ ` or a new line.

| Hole | Filled with |
|---|---|
| `$e`, `$a`, `$k`, `$s` | A small integer: any expression, a name or a literal, a positive literal, a constant |
| `$c`, `$q`, `$i` | A condition; an iterable of at least one integer; a constant index from -2 to 1 |
| `$r` | An integer that is certain to be a scalar, since a negative index means something else if it is constant |
| `$v`, `$w` | The object that the phrase is about; another of its kind, or the same |

The language may refuse a phrase that starts with `!`, and one that starts with `?` in a run-time loop or branch.
"""

import re
from dataclasses import dataclass


def phrases(text):
    return [phrase for phrase in re.split(r"\s*[¦\n]\s*", text) if phrase]


NUMBERS = phrases("""
    ($e + $e) ¦ ($e - $e) ¦ ($e + $a) ¦ ($a - $e) ¦ ($e * 2) ¦ (-$e) ¦ ($e ^ $a) ¦ ($e & $k) ¦ (~$e) ¦ ($e * $a % 13)
    ($e // $k) ¦ ($e % $k) ¦ ($e // -$k) ¦ ($e % -$k) ¦ ($e >> 1) ¦ (1 << ($e & 3)) ¦ abs($e) ¦ divmod($e, $k)[$i]
    ($e if $c else $e) ¦ ($a if $c else $e) ¦ ($e or $e) ¦ ($e and $e) ¦ int($c) ¦ (($c) + $e) ¦ (($c) + ($c))
    min($e, $e) ¦ max($e, $e, $a) ¦ min($q) ¦ max($q) ¦ sum($q) ¦ sum($q, $a) ¦ max($q, key=abs) ¦ len(list($q))
    min($q, key=lambda z: -z) ¦ max((($a, 1), ($a, 2)))[1] ¦ max(enumerate($q), key=lambda z: z[1])[0]
    sum(z > $a for z in $q) ¦ sum(j * z for j, z in enumerate($q, 1)) ¦ sum(z - w for z, w in zip($q, $q))
    tw.cdiv($e, $k) ¦ math.ceil($e / $k) ¦ int($e / 2) ¦ round($e / 2) ¦ (($e % 5) ** 2) ¦ math.prod(($a % 4, $k))
    (lambda z, w=$a: z - w)($e) ¦ functools.reduce(operator.sub, $q) ¦ functools.partial(max, $a)($e)
    functools.reduce(lambda z, w: z if z > w else w - 1, $q) ¦ [f() for f in [lambda: z for z in $q]][0]
    [f() for f in [lambda z=z: z for z in $q]][0] ¦ {z: $a + z for z in (1, 2)}[2] ¦ next(iter($q)) ¦ [*$q][-1]
    weigh($e, *$q) ¦ weigh($a, scale=2, bias=$e) ¦ weigh($a, **{"scale": -1}) ¦ triangle($e, 2) ¦ find($q, $e)
    ordered($e, $e)[$i] ¦ square($s) ¦ TABLE[$i] ¦ SETTINGS["scale"] ¦ Gauge.half($e) ¦ {1: 10, 2: 20}.get($s, $e)
    !sorted($q)[$i] ¦ !sorted((1, 2, 3), key=lambda z: abs(z - $a))[0] ¦ !{0: 5, 1: 10, 2: 20}.get($e, -1)
    !TABLE[$e % 3] ¦ !($a, $a)[$c] ¦ !len({$a, $a, 1}) ¦ ![*$q, 1].index(1) ¦ ![*$q].count($a) ¦ !square($e)
    !sum(z for z in $q if z > $a) ¦ !len([z for z in $q if z % 2]) ¦ !next((z for z in $q if z > $a), -1)
    !sum(positives($q)) ¦ !len(list(filter(None, $q))) ¦ !sum(itertools.takewhile(lambda z: z < 3, $q)) ¦ !ticket()
    !len(range($e)) ¦ !sum(range($e % 4)) ¦ !len(str($e)) ¦ !len([0] * ($e % 3)) ¦ !triangle($a, $e % 3)
    !collections.Counter($q)[1] ¦ !len(dict.fromkeys($q)) ¦ !math.gcd($e, 6) ¦ !int(np.maximum($e, 1))
    !len(list(itertools.groupby($q))) ¦ !heapq.nsmallest(1, $q)[0] ¦ !($e).bit_length() ¦ !int(Mode($e & 1))
""")

CONDITIONS = phrases("""
    $e < $e ¦ $e > $a ¦ $e >= $k ¦ $e == $a ¦ $e != $a ¦ $e % 2 == 0 ¦ $a < $e <= $e ¦ (not $e) ¦ bool($e)
    ($c and $c) ¦ ($c or $c) ¦ (not $c) ¦ (($c) & ($c)) ¦ (($c) != ($c)) ¦ $e in ($k, $a, 0) ¦ $e not in [*$q]
    any(z > $e for z in $q) ¦ all(z != $a for z in $q) ¦ any($q) ¦ all([$c, $c]) ¦ ($a, $e) < ($a, $e)
    [$a, $a] == [$a, $a] ¦ ($a, $a) in [(0, 1), ($a, $a)] ¦ [$a][0] is not None ¦ $e == Mode.SECOND ¦ $e / 2 > $a
    !$e in {0, 1, 3} ¦ !($a, $a) in {(0, 0), (1, 2)} ¦ !$e in {1: 0, 2: 0} ¦ !($c) is True ¦ !$e in range(1, 6, 2)
    !isinstance($e, int) ¦ !$e in iter($q) ¦ !f"{$a}" == "1" ¦ !($a if $c else None) is None ¦ !{$a} <= {0, 1}
""")

ITERABLES = phrases("""
    ($e, $a) ¦ [$a, $e, $a] ¦ ($k, 0, -2) ¦ TABLE ¦ SETTINGS["steps"] ¦ [z + $a for z in $q] ¦ (z * 2 for z in $q)
    reversed([*$q]) ¦ map(abs, $q) ¦ map(lambda z: z if z > 1 else -z, $q) ¦ itertools.chain($q, [$a]) ¦ strides($a, $a)
    itertools.accumulate($q) ¦ [z - w for z in (1, $a) for w in (0, $a)] ¦ tw.static_range(1, 3) ¦ Countdown(2)
    itertools.islice(itertools.cycle($q), 2) ¦ {"p": $e, "q": $a}.values() ¦ [z for z in range(4) if z % 2]
""")

# These need the kernel's arguments: `x` has one axis, and `y` and `out` have two.
LOADS = phrases("""
    x[$i] ¦ x[$r] ¦ x[$r] ¦ x[-$k:][$i] ¦ x[:-$k][-1] ¦ x[$r:][0] ¦ x[:$r][$i] ¦ x[1:-1][$r] ¦ x[len(x) - 2 :][$i]
    len(x[$r:$r]) ¦ len(x[-$k:$r]) ¦ len(x[$s:$s]) ¦ x[-20:][$s] ¦ x[$s] ¦ y[$i, $r] ¦ y[$r][$i] ¦ y[:, -1][$s]
    y[-2:, :-1][$i, $i] ¦ y[$s:, $r:].shape[$i] ¦ out[row, -$k] ¦ tw.load(x[:-$k], ($e,), (2,))[$i]
""")
OUTPUTS = phrases("out[row, $k] ¦ out[row, -$k] ¦ out[row, $r] ¦ out[row][-3:][$i] ¦ out[row, 1:-1][$r]")

SAME_OBJECT = phrases("""
    $v ¦ [$v, $w][$i] ¦ next(iter([$v])) ¦ {"it": $v}.get("it") ¦ max([$v, $w], key=lambda _: 0) ¦ (lambda: $v)()
    typing.cast(object, $v) ¦ operator.itemgetter(0)(($v,)) ¦ copy.copy([$v])[0]
    contextlib.nullcontext($v).__enter__()
    types.SimpleNamespace(it=$v).it ¦ functools.partial(lambda z: z, $v)() ¦ next(itertools.repeat($v))
""")


@dataclass
class Kind:
    """A kind of object. `places` can be read and assigned, and `summary` is an integer that depends on all of it."""

    name: str
    makers: str
    summary: str
    places: str = ""
    numbers: str = ""
    conditions: str = ""
    iterables: str = ""
    statements: str = ""
    is_carried: bool = True  # through run-time control flow

    def __hash__(self):
        return hash(self.name)


KINDS = (
    Kind(
        "list",
        "[$a, $a, $e] ¦ [$k, 0, 1] ¦ [$a] * 3 ¦ [$a + z for z in range(3)]",
        "sum(j * z for j, z in enumerate($v, 1))",
        places="$v[$i] ¦ $v[$i] ¦ !$v[$e % 2]",
        numbers="len($v) ¦ $v[::-1][$i] ¦ ?$v.pop()",
        conditions="$e in $v ¦ $v == $w ¦ $v < $w ¦ bool($v) ¦ ?$v is $w",
        iterables="$v ¦ $v[1:] ¦ reversed($v)",
        statements="""
            $v.reverse() ¦ $v.append($v.pop(0) + $e) ¦ $v[:2] = $e, $a ¦ $v[:] = $w[::-1] ¦ $v = $v[1:] + [$e]
            $v = [z + $a for z in $v] ¦ $v.insert(0, $v.pop()) ¦ ?$v.append($e) ¦ ?$v += [$e] ¦ ?$v.extend([*$q][:2])
            !$v.sort() ¦ !$v.remove($v[1]) ¦ !del $v[0] ¦ !heapq.heappushpop($v, $e) ¦ operator.setitem($v, 0, $e)
            ?bump_safely($v) ¦ list(map($v.__setitem__, (0, 1), $q)) ¦ ?random.Random(1).shuffle($v)
        """,
    ),
    Kind(
        "nested lists",
        "[[$a, $a], [$a, $k]] ¦ [[$a, 0]] * 2 ¦ [[z, $a] for z in range(2)]",
        "$v[0][0] + 2 * $v[0][1] + 3 * $v[1][0] + 5 * $v[1][1]",
        places="$v[$i][$i] ¦ !($v[0] if $c else $w[1])[$i] ¦ !max($v)[$i]",
        conditions="$v[0] == $w[1] ¦ ?$v[0] is $v[1] ¦ [$a, 0] in $v",
        iterables="$v[$i] ¦ map(sum, zip(*$v)) ¦ (z for w in $v for z in w)",
        statements="?$v.reverse() ¦ ?$v[$i] = $w[$i] ¦ $v[$i] = [$e, $a] ¦ $v = copy.deepcopy($w) ¦ $v[$i].reverse()",
    ),
    Kind(
        "tuple",
        "($e, $a) ¦ ordered($a, $e) ¦ divmod($e, $k)",
        "$v[0] + 3 * $v[1]",
        numbers="$v[$i] ¦ weigh(*$v)",
        conditions="$v == $w ¦ $v >= ($a, $a) ¦ $a in $v",
        iterables="$v ¦ $v + $w",
        statements="$v = $v[1], $v[0] + $e ¦ $v = $v[::-1] ¦ $v = max($v, $w) ¦ $v = tuple(z - $a for z in $v)",
    ),
    Kind(
        "dict",
        '{"p": $a, "q": $e} ¦ dict(p=$k, q=0) ¦ dict(zip("pq", ($a, $a))) ¦ collections.OrderedDict(p=$a, q=1)',
        "sum(j * z for j, z in enumerate($v.values(), 1))",
        places='$v["p"] ¦ $v["q"] ¦ !$v["p" if $c else "q"]',
        numbers='$v.get("p") ¦ $v.get("r", $a) ¦ len($v) ¦ ?$v.setdefault("r", $e) ¦ ?$v.pop("r", $a) ¦ weigh(1, **$v)',
        conditions='"r" in $v ¦ $v == $w ¦ $a in $v.values() ¦ next(iter($v)) == "p" ¦ !max($v, key=$v.get) == "p"',
        iterables="$v.values() ¦ [z for _, z in $v.items()] ¦ ($v[z] for z in sorted($v))",
        statements="""
            $v.update(p=$e) ¦ $v |= {"q": $e} ¦ $v = {**$v, "p": $e} ¦ $v.update($w) ¦ ?$v["r"] = $e
            ?$v["p"] = $v.pop("p") ¦ !$v[$e] = 1 ¦ $v = {w: z + 1 for w, z in $v.items()}
        """,
    ),
    Kind(
        "defaultdict",
        "collections.defaultdict(int, {0: $a, 1: 0}) ¦ collections.Counter({0: $a, 1: 2})",
        "$v[0] + 2 * $v[1] + 5 * len($v)",
        places="$v[0] ¦ $v[1] ¦ ?$v[$s] ¦ !$v[$e]",
        conditions="2 in $v",
        iterables="list($v.values()) ¦ list($v)",
    ),
    Kind(
        "set",
        "{1, $k} ¦ set(range($k))",
        "sum($v) + len($v)",
        numbers="len($v) ¦ len($v & {1, 2})",
        conditions="$s in $v ¦ !$e in $v ¦ $v == $w",
        iterables="sorted($v | {0})",
        statements="?$v.add($s) ¦ ?$v.discard($k) ¦ ?$v ^= {$k} ¦ !$v.add($e) ¦ ?$v.add(len($v) + 4)",
        is_carried=False,
    ),
    Kind(
        "deque",
        "collections.deque([$a, $k, $e], maxlen=3) ¦ collections.deque(range(3), 3)",
        "sum(j * z for j, z in enumerate($v, 1))",
        places="$v[$i]",
        numbers="len($v) ¦ ?$v.popleft()",
        conditions="$e in $v ¦ $v == $w",
        iterables="list($v)",
        statements="$v.rotate($s) ¦ $v.append($e) ¦ $v.appendleft($v.pop() + $a) ¦ $v.extend($q) ¦ !$v.rotate($e)",
    ),
    Kind(
        "array",
        "np.array([$k, 2, 0]) ¦ bytearray([1, $k, 3])",
        "int($v[0]) + 2 * int($v[1]) + 3 * int($v[2])",
        numbers="int($v[$i])",
        statements="?$v[$i] += 1 ¦ ?$v[:] = $v[::-1] ¦ !$v[0] = $e & 7",
        is_carried=False,
    ),
    Kind(
        "named tuple",
        "Pair($e, $a) ¦ Pair(hi=$k, lo=$a) ¦ Pair._make(($a, $a))",
        "$v.lo + 3 * $v.hi",
        numbers='$v.lo ¦ $v[$i] ¦ $v._asdict()["hi"] ¦ Span(*$v).width() ¦ Span($v.hi).width()',
        conditions="$v == ($a, $a) ¦ $v < $w",
        iterables="$v",
        statements="$v = $v._replace(lo=$e) ¦ $v = Pair($v.hi, $v.lo + $e) ¦ $v = min($v, $w)",
    ),
    Kind(
        "dataclass",
        "Stats($a) ¦ Stats(0, count=$e) ¦ Stats($k, 1, [$a, $a])",
        "$v.total + 3 * $v.count + 5 * $v.last[0] + 7 * $v.last[1]",
        places="$v.total ¦ $v.count ¦ $v.last[$i]",
        numbers='$v.add($e) ¦ getattr($v, "total") ¦ dataclasses.astuple($v)[1] ¦ vars($v)["count"]',
        conditions="$v == $w ¦ ?$v is $w ¦ isinstance($v, Stats)",
        iterables="$v.last ¦ map($v.add, $q)",
        statements="""
            $v.add($e) ¦ setattr($v, "count", $e) ¦ ?$v.last = $w.last ¦ ?$v = dataclasses.replace($w, total=$e)
            $v.__dict__.update(total=$e)
        """,
    ),
    Kind(
        "frozen dataclass",
        "Point($e, $a) ¦ Point(0, col=$k)",
        "$v.row + 3 * $v.col",
        numbers="$v.row ¦ ($v + $w).col",
        conditions="$v == Point($a, $a) ¦ $v != $w ¦ !$v < $w ¦ $v in [$w, Point(0, 1)] ¦ !$v in {Point(0, 1)}",
        statements="$v += Point($a, 1) ¦ $v = dataclasses.replace($v, col=$e)",
    ),
    Kind("dataclass with slots", "Window($a, $e)", "$v.start + 3 * $v.size", "$v.start ¦ $v.size", "", "$v == $w"),
    Kind(
        "__slots__",
        "Cursor($a) ¦ Cursor(0, step=$e)",
        "$v.at + 3 * $v.step",
        places="$v.at ¦ $v.step",
        numbers='$v.advance() ¦ Cursor.advance($v) ¦ operator.attrgetter("at")($v)',
        conditions="?$v == $w ¦ ?$v in [$w]",
        iterables="[$v.advance() for _ in range(2)] ¦ ($v.advance() for _ in range(2))",
        statements="$v.advance() ¦ $c and $v.advance()",
    ),
    Kind(
        "namespace",
        "types.SimpleNamespace(p=$a, q=$e)",
        '$v.p + 3 * $v.q + getattr($v, "r", 4)',
        places='$v.p ¦ $v.q ¦ vars($v)["p"]',
        conditions='hasattr($v, "r") ¦ $v == $w',
        statements="?$v.r = $e",
    ),
    Kind(
        "property",
        "Gauge($e) ¦ Gauge.full() ¦ ?Meter($a)",
        "$v.level + 3 * $v.limit",
        places="$v.level ¦ $v.level ¦ ?$v.limit",
        numbers="?$v.first ¦ $v.half($e) ¦ type($v).limit",
    ),
    Kind(
        "class attribute",
        "Tally()",
        "$v.count + 3 * Tally.count + 5 * Tally.shared[0] + HISTORY[0]",
        places="?$v.count ¦ !Tally.count ¦ !$v.shared[0] ¦ !HISTORY[0]",
        numbers="?$v.bump($e) ¦ $v.count",
    ),
    Kind(
        "special methods",
        "Vector($a, $e)",
        "$v[0] + 3 * $v[1]",
        places="$v[$i] ¦ $v.items[$i]",
        numbers="$v($e) ¦ len($v)",
        conditions="!bool($v) ¦ !(not $v) ¦ $v == $w ¦ !$v != $w ¦ !$a in $v",
        iterables="$v",
        statements="$v += $e",
    ),
    Kind("nonlocal", "accumulator($a)", "$v(0)", "", "$v($e) ¦ $v()", "", "map($v, $q)", "$v($e)", is_carried=False),
    Kind("mutable default", "remembering($a)", "$v(0)", numbers="$v($e)", statements="$v($e)", is_carried=False),
    Kind("function attribute", "counted($a)", "$v.calls", "$v.calls", "$v($e)", is_carried=False),
    Kind(
        "bound method",
        """
            Cursor($a).advance ¦ functools.partial(Stats($a).add, 1) ¦ itertools.count($k).__next__
            list(range(40)).pop ¦ functools.partial(random.Random($k).randrange, 9) ¦ functools.cache(accumulator($k))
        """,
        "$v()",
        numbers="?$v()",
        statements="?$v()",
        is_carried=False,
    ),
    Kind(
        "view of a container",
        'Ledger({"p": $a, "q": $k})',
        '$v.table["p"] + 3 * sum($v.values) + 5 * next($v.reader)',
        places='$v.table["p"] ¦ $v.table["q"] ¦ ?$v.chain["p"]',
        numbers='$v.proxy["p"] ¦ $v.chain["q"] ¦ $v.get("q") ¦ ?next($v.reader)',
        iterables="list($v.values)",
        is_carried=False,
    ),
    Kind(
        "linked objects",
        "Node($a, Node($k)) ¦ Node($a).closed()",
        "$v.value + 3 * $v.next.value",
        places="$v.value ¦ $v.next.value ¦ $v.weak().value",
        conditions="?$v.next is $v ¦ ?$v.next is $w.next",
        statements="?$v.next = $w ¦ ?$v.next = Node($e, $v) ¦ ?$v = $v.next.closed()",
        is_carried=False,
    ),
    Kind(
        "attribute hooks",
        "Record(p=$a, q=$k) ¦ Logged($a) ¦ Doubling($a)",
        "$v.p + 3 * $v.q",
        places="$v.p ¦ $v.q",
        numbers='getattr($v, "p", 0)',
    ),
    Kind(
        "float",
        "[0.0, $a / 2] ¦ [0.5, 1]",
        "int($v[0] * 2) + 3 * int($v[1] * 2)",
        numbers="int($v[$i]) ¦ math.floor($v[$i]) ¦ round($v[$i])",
        conditions="$v[$i] > $a ¦ bool($v[$i]) ¦ $v[0] == $w[1]",
        statements="$v[$i] += $a / 2 ¦ $v[0] = max($v[1], $a / 2) ¦ $v[$i] = -$v[$i] ¦ $v[0] = $v[0] // 2 + $v[1] % 2",
    ),
    Kind(
        "text",
        'io.StringIO("ab")',
        "$v.tell() + 3 * len($v.getvalue())",
        numbers="$v.tell() ¦ ?len($v.read(1))",
        statements='?$v.write("c") ¦ ?print($k, file=$v)',
        is_carried=False,
    ),
    Kind(
        "iterator",
        """
            iter($q) ¦ iter(($k, 7, $a, 9)) ¦ itertools.count($k) ¦ itertools.cycle(($a, $k)) ¦ strides($e, $a)
            (z + $a for z in $q) ¦ Countdown(5) ¦ running_total($a) ¦ map(operator.add, $q, TABLE)
        """,
        "next($v, -3)",
        numbers="?next($v, $a) ¦ ?next($v, 0)",
        conditions="!any(z > $a for z in itertools.islice($v, 3))",
        iterables="?[next($v, 1), next($v, 2)] ¦ ?itertools.chain([0], itertools.islice($v, 2))",
        statements="?next($v, None)",
        is_carried=False,
    ),
    Kind(
        "tile",
        "tw.arange(4) + $e ¦ $a - tw.arange(4) * 2",
        "$v[0] + 3 * $v[-1]",
        numbers="$v[$i] ¦ sum($v) ¦ max($v) ¦ len($v[1:])",
        iterables="$v[-2:]",
        statements="$v += $e ¦ $v = $v[::-1] - $w ¦ $v = tw.where($v < $e, $w, $a)",
    ),
)
