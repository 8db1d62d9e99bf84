"""Python's objects in a kernel: each program gives what Python gives, or is refused at the line marked `# here`."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
import operator
import random
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw

AGREE, REFUSED = [], []
PAIRS = list(itertools.product((-1, 0, 1, 2, 5), (0, 1, 2, 3)))


def agrees(function):
    AGREE.append(function)
    return function


def refused(message):
    def register(function):
        REFUSED.append(pytest.param(function, message, id=function.__name__))
        return function

    return register


class Slotted:
    __slots__ = ("__count", "spare")

    def __init__(self, count=0):
        self.__count = count

    @property
    def count(self):
        return self.__count

    @count.setter
    def count(self, count):
        self.__count = count if count < 7 else 0


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Mode:
    scale: int


class Pair(NamedTuple):
    first: int
    second: int


FAST, SLOW = Mode(1), Mode(8)


def accumulator():
    total = 0

    def add(amount):
        nonlocal total
        total += amount

    return add, lambda: total


# State that loops and branches carry


@agrees
def deques_slots_and_properties(a, b):
    queue, counter = collections.deque([1, 2, 3], maxlen=3), Slotted()
    for i in range(a):
        queue.rotate(1)
        if i != b:
            queue.append(i)
            counter.count += 3
    return queue[0] + 10 * queue[2] + 100 * counter.count


@agrees
def closure_cells_and_default_arguments(a, b):
    add, read = accumulator()

    def tick(seen=[0]):  # noqa: B006
        seen[0] += 1
        copy.copy(tick).calls += 2
        return seen[0]

    tick.calls = 0
    for _ in range(a):
        add(3)
        b > 1 and tick()
    add(b)
    return read() + 100 * tick() + 1000 * tick.calls


@agrees
def kinds_of_dict(a, b):
    counts, ordered, scratch = collections.defaultdict(int, x=0), collections.OrderedDict(p=1, q=2), {"kept": 1}
    for i in range(a):
        counts["x"] += i
        ordered["p"], ordered["q"] = ordered["q"], ordered["p"]
        scratch["new"] = i + b
        scratch["kept"] += scratch["new"]
    return counts["x"] + 100 * next(iter(ordered.values())) + 1000 * scratch["kept"]


@agrees
def opaque_objects_that_stay_within_an_iteration(a, b):
    table, allowed, total = np.arange(4), {1, 2}, 0
    for i in range(a):
        items, seen = iter((1, 2, 3)), set()
        seen.add(next(items))
        total += next(items) + len(seen) + int(table[2]) + (i in allowed)
    unread = set()
    if b:
        unread.add(1)
    return total


@functools.cache
def doubled(x):
    logging.getLogger(__name__).debug("doubling")
    return x * 2


@agrees
def cached_functions(a, b):
    total = 0
    for i in range(a):
        total += doubled(3) + doubled(i if i > b else b)
    return total


WIDTHS, NUMBERS = {}, {}


def width_of(name):
    if name not in WIDTHS:
        WIDTHS[name] = len(name)
    return WIDTHS[name]


@agrees
def a_cache_written_by_hand(a, b):
    total = 0
    for _ in range(a):
        total += width_of("one") if b else width_of("three")
    return total + 100 * width_of("one")


def counting_up(start):
    yield from itertools.count(start)


def head(items):
    return next(items) + tw.full((), 0)


@agrees
def iterators_outside_control_flow(a, b):
    numbers = counting_up(3)
    for number in numbers:
        if number == 5:
            break
    growing = [a]
    for item in growing:
        if len(growing) < 3:
            growing.append(item + b)
    return next(numbers) + 10 * growing[2]


def reader(a):
    level = 1

    def read():
        return level

    for _ in (0,):
        if a > 0:
            level = 2
            return [read]
    return [read]


@agrees
def a_closure_that_outlives_an_early_return(a, b):
    return reader(a)[0]()


# Objects that control flow chooses


@agrees
def choices_that_keep_their_aliases(a, b):
    if a > b:
        first = second = [a, 1]
    else:
        first = second = [b, 2]
    first[1] += 10
    start = [0, 0]
    running = start
    for i in range(a):
        running = [running[1], running[0] + i]
    running[0] *= 2
    return second[1] + 100 * running[0] + 1000 * (FAST if a else SLOW).scale


def itself(point, a):
    if a > 0:
        return point
    point.y = 5
    return point


@agrees
def an_object_returned_early_is_itself(a, b):
    point = Point(b)
    itself(point, a).x += 1
    return point.x + 10 * point.y


# Comparisons


@agrees
def containers_compare_by_their_items(a, b):
    tests = (
        (a, b) == (1, 2),
        [a, (b,)] != [2, (2,)],
        (a, b) < (1, 2),
        (a, 1) >= (b, 1, 0),
        (a, b) in {(0, 0), (1, 2)},
        Pair(a, b) in [None, (2, 1)],
        Point(a, b) == Point(b, a),
        {"k": a} == {"k": b},
        a in {1: "x", "two": 2},
        a / 2 in range(3),
        a in (b + k for k in (0, 1)),
        (a, b) == [a, b],
    )
    return sum(int(test) << bit for bit, test in enumerate(tests))


class Scaled:
    def __init__(self, x):
        self.x = x

    def __mul__(self, other):
        return self.x * (2 if other is True else other.x)

    def __contains__(self, item):
        return self.x in (item, 1) if self.x is Ellipsis else False

    def __getitem__(self, offset):
        return self.x + offset


@agrees
def special_methods(a, b):
    return Scaled(a) * True + 10 * (Scaled(a) * Scaled(b)) + 100 * Scaled(a)[b] + (b in Scaled(a))


def clipped(x):
    return 4 if x > 4 else x


@agrees
def builtins_that_choose(a, b):
    nan = (a - a) * 1.0 * float("inf")
    low, at = min((a, 0), (b, 1), (1, 2))
    far = max([a, b, -3], key=abs)
    kinds = isinstance(a, tuple | str) + 2 * hasattr(a, "append") + 4 * getattr(a, "missing", 1)
    largest = functools.reduce(max, map(clipped, map(int, copy.deepcopy([a, b]))))
    return low + 10 * at + 100 * far + 1000 * kinds + 10_000 * int(max(2.0, nan)) + 100_000 * largest


# Laziness and order


@agrees
def any_and_all_stop_early(a, b):
    visits = [0]

    def visit(result):
        visits[0] += 1
        return result

    found = any(visit(a > k) for k in (3, 1, 0))
    every = all(map(visit, (b, a, 1)))
    pairs = zip((a, b), (1, 2), strict=True)
    return visits[0] + 10 * found + 100 * every + 1000 * any(x == y for x, y in pairs)


def strides(start, step):
    for _ in range(3):
        yield start
        start += step


@agrees
def a_generator_function_goes_on_from_its_last_item(a, b):
    total = 0
    for position in strides(b, a):
        if position == 3:
            break
        if position == 6:
            return -1
        total += position
    return 10 * total + all(position != 4 for position in strides(b, a))


@agrees
def generators_are_lazy(a, b):
    scale, visits = 1, [0]

    def visit(k):
        visits[0] += 1
        return k

    scaled = (k * scale for k in (1, 2, 3))
    scale = a
    first = next(scaled)
    for k in (visit(k) for k in (0, 1, 2)):
        if k == b:
            break
    return first + 10 * sum(scaled) + 1000 * sum(scaled) + 10_000 * visits[0]


class Ticker:
    def __init__(self):
        self.ticks = 0

    @property
    def next(self):
        self.ticks += 1
        return self.ticks


@agrees
def a_chain_stops_before_a_property(a, b):
    ticker, countdown = Ticker(), reversed(range(4))
    holds = a < b < ticker.next
    return holds + 10 * ticker.ticks + 100 * next(countdown) + 1000 * sum(countdown)


@agrees
def names_bind_as_in_python(a, b):
    late = [lambda: k for k in (1, 2)]  # noqa: B023
    sums = [last := a + k for k in (1, 2)]
    hit = 0
    chained = a < b < (hit := 3)
    return late[0]() + 10 * last + 100 * sums[0] + 1000 * hit + 10_000 * chained + (0 < b < 6 // b)


@tw.kernel(warps=1)
def apply(pairs, out, FUNCTIONS: tw.Const):
    for row in range(len(out)):
        for column, function in enumerate(FUNCTIONS):
            out[row, column] = function(pairs[row, 0], pairs[row, 1])


@pytest.mark.parametrize("function", AGREE, ids=lambda function: function.__name__)
def test_a_kernel_computes_what_python_does(backend, function):
    out = np.zeros((len(PAIRS), 1), np.int64)
    backend.launch(apply[1], np.array(PAIRS), out, (function,))
    assert out[:, 0].tolist() == [function(a, b) for a, b in PAIRS]


def test_a_helper_that_uses_the_language_takes_an_item_once(backend):
    @tw.kernel
    def first_two(out):
        items = iter((4, 5, 6))
        out[0], out[1] = head(items), head(items)

    backend.launch(first_two[1], out := np.zeros(2, np.int64))
    assert out.tolist() == [4, 5]


OPAQUE = {
    "set": (set, lambda x: x.add(len(x))),
    "bytearray": (lambda: bytearray(2), lambda x: operator.setitem(x, 0, x[0] + 1)),
    "ndarray": (lambda: np.zeros(3), lambda x: operator.iadd(x[1:], 1)),
    "tuple_iterator": (lambda: iter((1, 2, 3)), next),
    "range_iterator": (lambda: enumerate(range(9)), next),
    "count": (itertools.count, next),
    "cycle": (lambda: itertools.islice(itertools.repeat(1, 9), 9), next),
    "generator": (lambda: counting_up(0), next),
    "Random": (lambda: random.Random(0), lambda x: x.random()),
    "PCG64": (lambda: np.random.default_rng(0), operator.methodcaller("random")),
    "bound_method": (lambda: iter("abc").__next__, operator.call),
    "frozen": (lambda: Mode(0), lambda x: object.__setattr__(x, "scale", x.scale + 1)),
}


@pytest.mark.parametrize("kind", OPAQUE)
def test_state_that_cannot_be_carried(refusal, kind):
    make, change = OPAQUE[kind]

    @tw.kernel
    def in_a_loop(n):
        thing = make()
        for _ in range(n):
            change(thing)  # here

    assert "whose state the compiler cannot carry" in refusal(in_a_loop, 1)


class Registry:
    count = 0

    @classmethod
    def bump(cls):
        cls.count += 1


def numbered():
    numbered.count += 1


numbered.count, TOTAL, LOG, TICKETS, SETTINGS = 0, 0, [], itertools.count(), SimpleNamespace(depth=0)


def add_to_global():
    global TOTAL
    TOTAL += 1


@functools.cache
def singleton():
    return []


HOST = {
    "Registry": Registry.bump,
    "numbered": lambda: numbered(),
    "TOTAL": add_to_global,
    "LOG": lambda: LOG.append(1),
    "TICKETS": lambda: next(TICKETS),
    "SETTINGS": lambda: setattr(SETTINGS, "depth", SETTINGS.depth + 1),
    "random": lambda: random.random(),
    "total": functools.partial(accumulator()[0], 1),
}


@pytest.mark.parametrize("name", HOST)
def test_the_hosts_state_does_not_change_under_control_flow(refusal, name):
    change = HOST[name]

    @tw.kernel
    def in_a_branch(n):
        if n:
            change()  # here

    assert f"changes '{name}', which belongs to the host" in refusal(in_a_branch, 1)


@refused("changes 'singleton()', which belongs to the host")
def what_a_cache_holds(a, b):
    for _ in range(a):  # here
        singleton().append(1)


def counter():
    total = 0

    def count():
        nonlocal total
        total += 1
        return total

    return count


@refused("it changes a variable or an object, under run-time control flow")
def a_cached_closure_in_a_loop(a, b):
    once = functools.cache(counter())
    for _ in range(a):
        once()  # here


@refused("it gives a run-time value, under run-time control flow")
def a_cache_of_a_loops_value(a, b):
    first = functools.cache(lambda: b)
    for _ in range(a):
        b += 1
        first()  # here


@functools.cache
def boxed(x):
    return [x]


@refused("it gives an object that its callers would share")
def a_cached_list_of_a_scalar(a, b):
    boxed(a).append(1)  # here


def test_a_cached_helper_does_not_load(refusal):
    first_of = functools.cache(lambda x: x[0])

    @tw.kernel
    def twice(x):
        x[0] = first_of(x) + 1  # here

    assert "it uses memory" in refusal(twice, np.zeros(1))


TABLE = np.zeros((100, 100))


@refused("changes 'TABLE'")
def a_row_of_a_large_table(a, b):
    row = TABLE[int(TABLE[0, 0]) % 2]
    for _ in range(a):  # here
        row[1] += 1


def number_of(name):
    return NUMBERS.setdefault(name, len(NUMBERS))


@refused("number_of changes 'NUMBERS'")
def a_dict_that_is_no_cache(a, b):
    if a:
        number_of("first")
    number_of("second")  # here


@refused("a helper adds to it under run-time control flow")
def a_look_into_a_cache(a, b):
    if a:
        width_of("new")
    len(WIDTHS)  # here


@refused("a kernel cannot change 'alias'")
def a_global_under_another_name(a, b):
    alias = LOG
    alias[:] = [a]  # here


@refused("the branch at line")
def the_other_arm_of_a_branch(a, b):
    seen = set()
    if a:
        seen.add(1)
    else:
        len(seen)  # here


@refused("changes the tuple_iterator")
def an_iterator_left_by_a_break(a, b):
    items = iter((1, 2, 3))
    for item in items:
        if item == a:
            break
    next(items)  # here


@refused("what is iterated over has no usable value")
def an_iterator_moved_by_the_loops_body(a, b):
    items = iter((1, 2, 3))
    for _ in items:  # here
        if a:
            next(items)


@refused("changes the generator")
def a_generator_in_a_while_loop(a, b):
    items = (k for k in (1, 2, 3))
    while True:
        if next(items) == a:  # here
            break


@refused("only one path through the branch")
def a_key_added_on_one_path(a, b):
    table = {}
    if a:
        table["k"] = 1
    len(table)  # here


@refused("only one path through the branch")
def an_attribute_added_on_one_path(a, b):
    point = Point(0)
    if a:
        point.z = 1
    hasattr(point, "z")  # here


@refused("only one path through the branch")
def a_view_of_keys_in_doubt(a, b):
    keys = (table := {}).keys()
    if a:
        table["k"] = 1
    len(keys)  # here


@refused("change their order in the branch")
def keys_reordered(a, b):
    table = collections.OrderedDict(p=1, q=2)
    if a:  # here
        table.move_to_end("p")


@refused("has been changed under another name")
def a_write_through_a_choice(a, b):
    first, second = Point(1), Point(2)
    (first if a else second).x = 7
    first.x  # here


@refused("has been changed under another name")
def a_method_of_a_choice(a, b):
    first, second = [1, 2], [3, 4]
    chosen = first if a else second
    first.reverse()
    chosen[0]  # here


@refused("has been changed under another name")
def buffers_swapped_behind_another_name(a, b):
    current = original = [0]
    following = [0]
    for _ in range(a):
        current[0] += 1
        current, following = following, current
    original[0]  # here


@refused("whether these are one object is not known")
def identity_of_a_choice(a, b):
    return (FAST if a else SLOW) is FAST  # here


@refused("two objects that may be one")
def a_choice_among_keys(a, b):
    first, second = Slotted(), Slotted()
    {first: 1}.get(first if a else second)  # here


def swallowing():
    try:  # noqa: SIM105  # here
        tw.block_id(0)
    except Exception:
        pass


@refused("`try` is not supported")
def a_helper_that_hides_its_use_of_the_language(a, b):
    swallowing()


def is_number(thing):
    return isinstance(thing, int)


def numbers_among(*things):
    yield from filter(is_number, things)


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_what_cannot_be_modelled_is_refused(refusal, function, message):
    assert message in refusal(tw.kernel(function), 1, 2)


LEAKS = [
    ("must be known at compile time", lambda n: {1: 2}.get(n)),  # here
    ("must be known at compile time", lambda n: len({n, 1})),  # here
    ("must be known at compile time", lambda n: {(1, 1): 2}[n, 1]),  # here
    ("no truth value", lambda n: [1, 2].index(n)),  # here
    ("no truth value", lambda n: sorted([n, 1])),  # here
    ("whether these are one object", lambda n: (n > 0) is True),  # here
    ("whether these are one object", lambda n: operator.is_(n, n + 0)),  # here
    ("no Python type", lambda n: isinstance(n, int | float)),  # here
    ("no Python type", lambda n: list(map(type, [n]))),  # here
    ("numbers_among cannot be given an int64 scalar", lambda n: numbers_among(n)),  # here
    ("numpy's isscalar takes only constants", lambda n: np.isscalar(n)),  # here
    ("this text is known only at run time", lambda n: str(n) == "1"),  # here
    ("this text is known only at run time", lambda n: len(f"{n}")),  # here
    ("asks for the text", lambda n: ascii([n])),  # here
    ("this cannot be shown", lambda n: tw.device_print(SimpleNamespace(n=n))),  # here
    ("a condition must be", lambda n: 1 if range(n) else 0),  # here
    ("locals() is not supported", lambda n: locals()),  # here
    ("this call changes 'TICKETS'", lambda n: next(TICKETS)),  # here
]


@pytest.mark.parametrize(("message", "function"), LEAKS)
def test_python_learns_nothing_of_a_run_time_value(refusal, message, function):
    assert message in refusal(tw.kernel(lambda n: function(n) and None), 1)
