"""Calls: which functions are inlined, which are left to Python, and how a kernel's own is entered."""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Self

from mlir import ir

from tilewright.language import advice, messages
from tilewright.language.frontend import cached_calls, comparisons, host_libraries, python_builtins, source, syntax
from tilewright.language.frontend.comprehensions import Comprehension
from tilewright.language.frontend.iteration import Countdown
from tilewright.language.frontend.statements import Executor
from tilewright.language.objects import cells
from tilewright.language.objects.cells import Holder, Unusable
from tilewright.language.objects.environment import Environment
from tilewright.language.objects.inspection import inspects_numbers, refuse_inspection, special_methods
from tilewright.language.objects.scopes import Frame, Scope
from tilewright.language.objects.state import Snapshot, changes_the_host
from tilewright.language.trace import Traced, active, describe, error
from tilewright_dialect.dtypes import DType
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import location_name, source_lines

MAX_CALL_DEPTH = 32

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
# The position of the function that each of these calls.
_CALLS_BACK: dict[object, int] = {map: 0, filter: 0, functools.reduce: 0, itertools.starmap: 0, itertools.accumulate: 1}
_NOT_RUN = object()


class Inlinable(Holder):
    """A function with its syntax tree. Python can call one too, as `sorted` does its key."""

    __slots__ = ("__dict__", "_interpreter", "definition", "file", "scope", "signature")  # the dict is the author's

    def __init__(
        self,
        interpreter: "Interpreter",
        definition: source.Definition,
        file: str,
        scope: Scope | FunctionType,
        signature: inspect.Signature,
    ) -> None:
        self.definition, self.file, self.scope, self.signature = definition, file, scope, signature
        self.__name__ = getattr(definition, "name", "<lambda>")
        self._interpreter = interpreter

    def parts(self) -> Iterable[object]:
        return self.scope, vars(self), *(parameter.default for parameter in self.signature.parameters.values())

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        bound = _bind(self.__name__, self.signature, args, kwargs)
        bound.apply_defaults()
        return self._interpreter.inline(self, bound.arguments)

    def __deepcopy__(self, memo: object = None) -> Self:
        """As for any function, a copy is the function itself."""
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return self.__name__


def _bind(
    name: str, signature: inspect.Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as mismatch:
        plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        usage = f"call it as {name}{inspect.Signature(plain)}"
        hint = advice.for_keywords(kwargs, signature.parameters)
        raise error(
            f"the arguments do not fit {name}", cause=str(mismatch), remedy=f"{hint}; {usage}" if hint else usage
        ) from None


def _has_plain_initialiser(thing: Any) -> bool:
    """Whether `thing` is a class of the author's whose objects are made by `__init__` alone."""
    is_plain_class = isinstance(thing, type) and type(thing).__call__ is type.__call__
    if not is_plain_class or not source.belongs_to_author(thing):
        return False
    return thing.__new__ is object.__new__ and isinstance(thing.__init__, FunctionType)


class Interpreter(Executor):
    def inline(self, function: Inlinable, arguments: Mapping[str, object]) -> object:
        if len(self.frames) > MAX_CALL_DEPTH:
            raise CompileError(
                "helpers are nested too deeply",
                f"every call is inlined, and the limit is {MAX_CALL_DEPTH} levels",
                "end the recursion with a test of constants, or use a loop",
                source_lines(ir.Location.current)[0],
            )
        scope = Scope(syntax.local_names(function.definition), function.scope)
        scope.variables.update(arguments)
        frame = Frame(self.heap, scope, function.file, ir.Location.current if self.frames else None)
        with self.entering(frame):
            self.run(syntax.body_of(function.definition))
        if isinstance(result := frame.exits.result, Unusable):
            raise result.error(f"the result of {function!r}")
        return result

    def inlinable(self, function: FunctionType, lines: list[str]) -> Inlinable | None:
        if (definition := source.definition_of(function, lines)) is None:
            return None
        definition = syntax.mangled(definition, function.__code__.co_qualname)
        signature = inspect.signature(function, follow_wrapped=False)
        return Inlinable(self, definition, location_name(function.__code__.co_filename), function, signature)

    def define(self, definition: source.Definition) -> Inlinable:
        arguments, kinds = definition.args, inspect.Parameter
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
        defaults |= {name: node for name, node in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if node}
        groups = (
            (kinds.POSITIONAL_ONLY, arguments.posonlyargs),
            (kinds.POSITIONAL_OR_KEYWORD, arguments.args),
            (kinds.VAR_POSITIONAL, [arguments.vararg] if arguments.vararg else []),
            (kinds.KEYWORD_ONLY, arguments.kwonlyargs),
            (kinds.VAR_KEYWORD, [arguments.kwarg] if arguments.kwarg else []),
        )
        parameters = [
            kinds(name.arg, kind, default=self.evaluate(defaults[name]) if name in defaults else kinds.empty)
            for kind, names in groups
            for name in names
        ]
        self.frame.scope.capture(syntax.names_in(definition))
        return Inlinable(self, definition, self.frame.file, self.frame.scope, inspect.Signature(parameters))

    def call(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if isinstance(function, functools.partial):
            return self.call(function.func, [*function.args, *args], function.keywords | kwargs)
        if isinstance(function, BuiltinFunctionType) and type(text := function.__self__) is str:
            return self.call(getattr(str, function.__name__), [text, *args], kwargs)
        if isinstance(function, MethodType) and not isinstance(function.__self__, Traced):
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if isinstance(body := getattr(function, "__tilewright_function__", None), FunctionType):
            function = body  # one kernel as another's helper
        if not callable(function):
            is_type = isinstance(function, DType)
            remedy = f"convert with x.to(tw.{function}), which a literal takes too" if is_type else "call a function"
            raise error("this cannot be called", cause=f"it is {describe(function)}", remedy=remedy)
        if isinstance(function, Inlinable):
            return function(*args, **kwargs)
        if isinstance(function, cells.CACHED_FUNCTION):
            call = functools.partial(self._call_cached, function, args, kwargs)
            return cached_calls.guarded(self.heap, function, [args, kwargs], call)
        if isinstance(function, FunctionType):
            if source.belongs_to_author(function):
                return self._call_helper(function, args, kwargs)
            if function.__module__.startswith("tilewright."):
                return self._call_language(function, args, kwargs)
        elif isinstance(function, MethodType):  # of a tile or a tensor
            return function(*self._listed(args), **kwargs)
        elif source.belongs_to_author(type(function)):
            return self.call(type(function).__call__, [function, *args], kwargs)
        elif isinstance(function, type) and source.belongs_to_author(function):
            return self._instantiate(function, args, kwargs)
        return self._call_python(function, args, kwargs)

    def operate(self, function: Callable[..., Any], *operands: object) -> Any:
        if any(map(cells.is_record, operands)) and self.holds_run_time(operands):
            methods = special_methods(function, operands)
            for method, arguments in methods if any(inspects_numbers(method) for method, _ in methods) else ():
                if (result := self.call(method, arguments, {})) is not NotImplemented:
                    return result
        if function in _COMPARISONS:
            return comparisons.compare(self.heap, function, *operands)
        if function is operator.contains:
            return comparisons.contains(self.heap, *operands)
        if isinstance(operands[0], Traced) or all(map(cells.is_atom, operands)):
            return function(*operands)
        return self.heap.run(function, *operands)

    def holds_run_time(self, things: Sequence[object]) -> bool:
        """Whether `things` hold something that only the interpreter can be trusted with."""
        host = self.heap.host
        for thing in cells.reachable(things, lambda thing: cells.is_code(thing) or thing in host):
            if isinstance(thing, Traced | Inlinable | Unusable) or (thing not in host and self.heap.aliases(thing)):
                return True
            if isinstance(thing, Comprehension):
                inputs = thing.inputs()
                if self.holds_run_time(inputs) or Environment(("", each) for each in inputs).uses_language:
                    return True
        return False

    def _listed(self, args: Iterable[object]) -> list[object]:
        """The language takes a generator expression wherever it takes a list."""
        return [self.items(each) if isinstance(each, Comprehension) else each for each in args]

    def _call_language(self, function: FunctionType, args: Sequence[object], kwargs: dict[str, object]) -> object:
        try:
            return function(*self._listed(args), **dict(zip(kwargs, self._listed(kwargs.values()), strict=True)))
        except TypeError:
            _bind(f"tw.{function.__name__}", inspect.signature(function), args, kwargs)
            raise

    def _instantiate(self, kind: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        for name in ("__new__", "__post_init__"):
            refuse_inspection(getattr(kind, name, None), [args, kwargs])
        if not _has_plain_initialiser(kind):
            refuse_inspection(kind.__init__, [args, kwargs])
            return self.heap.run(kind, *args, **kwargs)
        self.call(kind.__init__, [instance := object.__new__(kind), *args], kwargs)
        return instance

    def _call_python(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if function is super and not args:  # Python would look for these in a frame of its own
            return super(self.frame.scope.read("__class__"), next(iter(self.frame.scope.variables.values())))
        if function is reversed and len(args) == 1 and isinstance(args[0], range):
            return Countdown(args[0][::-1])
        if function is str.join and len(args) == 2 and isinstance(args[0], str):
            return messages.joined(self.items(args[1]), args[0])
        if replacement := python_builtins.ALWAYS.get(function):
            return replacement(self, *args, **kwargs)
        if (replacement := python_builtins.ON_TRACED.get(function)) and cells.first_traced([args, kwargs]) is not None:
            return replacement(*args, **kwargs)
        position = _CALLS_BACK.get(function)
        args = [self._callback(each) if at == position else each for at, each in enumerate(args)]
        if "key" in kwargs and (function is sorted or getattr(function, "__name__", "") == "sort"):
            kwargs = kwargs | {"key": self._callback(kwargs["key"])}
        is_of_the_host = any(each in self.heap.host for each in (function, getattr(function, "__self__", None), *args))
        host = self.heap.host_now() if is_of_the_host else None
        result = host_libraries.call(self.heap, function, args, kwargs)
        for label, _ in host.changes() if host and result is not None else ():
            raise changes_the_host("this call", f"'{label}'")  # every launch would get the one result
        return result

    def _callback(self, function: object) -> object:
        """`function` for Python to call, with the meaning that it has in a kernel."""
        return function if function is None else functools.partial(self.call_back, function)

    def call_back(self, function: object, /, *args: object) -> object:
        with active().own_questions():
            return self.call(function, args, {})

    def _call_cached(self, cached: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if isinstance(function := cached.__wrapped__, FunctionType) and source.belongs_to_author(function):
            return self._call_helper(function, args, kwargs, cached)
        return self._call_python(cached, args, kwargs)

    def _call_helper(
        self, function: FunctionType, args: Sequence[object], kwargs: dict[str, object], cached: Any = None
    ) -> object:
        self.heap.prepare_for(function)
        helper, operands = self.inlinable(function, source.lines_of(function)), [function, args, kwargs]
        if helper is None or inspect.isgeneratorfunction(function):
            refuse_inspection(function, operands)
            return self.heap.run(
                cached or function, *args, **kwargs
            )  # operators and tw functions work; control flow not
        if not self.holds_run_time(operands):
            result = self._try_in_python(cached or function, args, kwargs)
            if result is not _NOT_RUN:
                if cached:
                    self.heap.adopt(f"{function.__name__}()", result)
                return result
        if cached:
            return cached_calls.inlined(self.heap, cached, operands, lambda: helper(*args, **kwargs))
        return helper(*args, **kwargs)

    def _try_in_python(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Given only constants, a helper may be any Python at all. If it uses the language, it stops at once."""
        operands, trace = [function, *args, *kwargs.values()], active()
        before = Snapshot(self.heap, operands)
        if before.has_opaque and Environment(("", each) for each in operands).uses_language:
            return _NOT_RUN  # a false start could not be undone
        call = functools.partial(self.heap.run, function, *args, **kwargs)
        try:
            with trace.paused():
                result = call()
        except Exception:  # inlining meets the same fault, if it is one, and can name its line
            if not trace.was_needed and not before.undo():
                raise
        else:
            if not trace.was_needed:
                self._check_memos(before, operands, result, call)
                return result
        if not before.undo():
            raise error(
                f"{function.__name__} changes an object of Python's, and then uses the language",
                cause="it is given only constants, so Python had begun to run it, and that change cannot be undone",
                remedy="make the change in one helper, and use the language in another",
            )
        return _NOT_RUN

    def _check_memos(self, before: Snapshot, operands: list[Any], result: object, call: Callable[[], object]) -> None:
        """Under run-time control flow, all that a helper may change of the host's is a cache."""
        memos, host = self.heap.memos, before.host
        uses_one = bool(memos) and memos.reached_by(Environment(("", each) for each in operands))
        if not uses_one and (len(active().region.kinds) == 1 or not host.changes()):
            return
        labels = [f"'{label}'" for label, _ in host.changes()] or ["its cache"]
        if not before.is_unchanged() or not memos.withhold(host, result, call):
            raise changes_the_host(f"under run-time control flow, {operands[0].__name__}", labels[0])
