"""The kernel that is being built: where ops go, and which values may be used there."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, Self, TypeVar

from mlir import ir

from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import error_at, source_lines
from tilewright_dialect.structure import Kernel

P = ParamSpec("P")
T = TypeVar("T")

ROLE = "role"  # the kind of a role's region


def error(summary: str, *, cause: str = "", remedy: str = "") -> CompileError:
    """An error at the expression that is being evaluated."""
    return error_at(ir.Location.current, summary, cause=cause, remedy=remedy)


def current_line() -> int:
    return source_lines(ir.Location.current)[0].line


class Region:
    """A block under construction. Its values may be used only while it is active."""

    def __init__(self, block: ir.Block, kind: str, parent: "Region | None") -> None:
        self.block = block
        self.label = f"the {kind} at line {current_line()}"
        self.kinds: tuple[str, ...] = (*parent.kinds, kind) if parent else (kind,)
        self.is_entered = False
        self.inlined_into: Region | None = None

    @property
    def active(self) -> bool:
        return self.inlined_into.active if self.inlined_into else self.is_entered

    @property
    def in_role(self) -> bool:
        return ROLE in self.kinds


class Trace:
    def __init__(self, kernel: Kernel, call: Callable[..., object]) -> None:
        self.kernel = kernel
        self.call = call  # calls a function of the author's, with the meaning that it has in a kernel
        self.region = Region(kernel.body, "kernel", None)
        self.is_paused = False  # while Python runs a helper that is taken not to use the language
        self.was_needed = False  # whether that helper did use it, even if it caught the exception
        self.asked: Traced | None = None  # a value whose truth, hash or text Python's own code has asked for

    @contextmanager
    def own_questions(self) -> Iterator[None]:
        """Keeps what is asked within apart from what is asked around it."""
        earlier, self.asked = self.asked, None
        try:
            yield
        finally:
            self.asked = earlier

    @contextmanager
    def paused(self) -> Iterator[None]:
        earlier, self.is_paused = self.is_paused, True
        self.was_needed &= earlier
        try:
            yield
        finally:
            self.is_paused = earlier

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """Appends ops to `region`, which may be entered again later."""
        outer, self.region, region.is_entered = self.region, region, True
        try:
            with ir.InsertionPoint(region.block):
                yield
        finally:
            self.region, region.is_entered = outer, False


_current: ContextVar[Trace | None] = ContextVar("tilewright.trace", default=None)


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)


def current(user: str = "a kernel's value") -> Trace:
    if (trace := _current.get()) is not None:
        if not trace.is_paused:
            return trace
        trace.was_needed = True
    raise RuntimeError(f"{user} can only be used inside a function decorated with @tw.kernel, or its helpers")


def active() -> Trace:
    """The current trace, even if it is paused."""
    trace = _current.get()
    assert trace is not None
    return trace


def builtin(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function of the language, which has no meaning on the host."""
    name = f"tw.{function.__name__}"

    @functools.wraps(function)
    def in_kernel(*args: P.args, **kwargs: P.kwargs) -> T:
        current(name)
        return function(*args, **kwargs)

    return in_kernel


class Traced:
    """Something that exists only when the kernel runs."""

    public: tuple[str, ...] = ()  # the attributes that a kernel may use
    __array_ufunc__: Any = None  # NumPy scalars then leave their operators to ours

    def __init__(self, handle: ir.Value | None) -> None:
        self._handle = handle
        self._region = current().region

    @property
    def handle(self) -> ir.Value:
        """The IR value, for use at the current insertion point."""
        if reason := self.obstacle():
            raise error(f"{self!r} cannot be used here", cause=reason[0], remedy=reason[1])
        assert self._handle is not None
        return self._handle

    def obstacle(self, also: Region | None = None) -> tuple[str, str] | None:
        """A cause and a remedy, if this cannot be used in the current region, nor in its child `also`."""
        if self._region.active or self._region is also:
            return None
        return f"it was made inside {self._region.label}", "keep it in a variable that has a value before that line"

    def _crosses_into_role(self) -> bool:
        return current().region.in_role and not self._region.in_role

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def note_question(self) -> None:
        """Python's own code wants what only the running kernel knows, so its result cannot be trusted."""
        if trace := _current.get():
            trace.asked = self

    def __bool__(self) -> bool:
        self.note_question()
        raise error(
            f"{self!r} has no truth value at compile time",
            cause="Python code that the compiler does not translate asks for one",
            remedy="test a scalar with `if` in the kernel or a helper, or choose elements with tw.where",
        )


def describe(thing: object) -> str:
    """How an error message refers to any object that a kernel may hold."""
    if isinstance(thing, Traced) or thing is None:
        return repr(thing)
    text = repr(thing)
    kind = type(thing).__name__
    return f"the {kind} {text}" if len(text) <= 60 and "\n" not in text else f"an object of type {kind}"
