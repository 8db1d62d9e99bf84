"""Calls: which functions are inlined, which are left to Python, and how a kernel's own is entered."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from mlir import ir

from tilewright.language import advice, host_libraries, python_builtins, source
from tilewright.language.scopes import Frame, Scope, Unusable
from tilewright.language.state import HoldsScope, Snapshot, reachable
from tilewright.language.statements import Executor
from tilewright.language.trace import Traced, describe, error, tracing
from tilewright_dialect.dtypes import DType
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import location_name, source_lines

MAX_CALL_DEPTH = 32


class Inlinable(HoldsScope):
    """A function with its syntax tree. Python can call one too, as `sorted` does its key."""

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

    def __call__(self, *args: object, **kwargs: object) -> object:
        bound = _bind(self.__name__, self.signature, args, kwargs)
        bound.apply_defaults()
        return self._interpreter.inline(self, bound.arguments)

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


def _holds_traced(arguments: Sequence[object]) -> bool:
    return any(isinstance(thing, Traced | Inlinable) for thing in reachable(arguments))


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
        scope = Scope(source.local_names(function.definition), function.scope)
        scope.variables.update(arguments)
        self.frames.append(frame := Frame(scope, function.file, ir.Location.current if self.frames else None))
        try:
            self.run(source.body_of(function.definition))
        finally:
            self.frames.pop()
        if isinstance(result := frame.exits.result, Unusable):
            raise result.error(f"the result of {function!r}")
        return result

    def inlinable(self, function: FunctionType, lines: list[str]) -> Inlinable | None:
        if (definition := source.definition_of(function, lines)) is None:
            return None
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
        return Inlinable(self, definition, self.frame.file, self.frame.scope, inspect.Signature(parameters))

    def call(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if isinstance(function, functools.partial):
            return self.call(function.func, [*function.args, *args], function.keywords | kwargs)
        if isinstance(function, MethodType) and not isinstance(function.__self__, Traced):
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if isinstance(body := getattr(function, "__tilewright_function__", None), FunctionType):
            function = body  # one kernel as another's helper
        if not callable(function):
            is_type = isinstance(function, DType)
            remedy = f"convert with x.to(tw.{function}), which a literal takes too" if is_type else "call a function"
            raise error("this cannot be called", cause=f"it is {describe(function)}", remedy=remedy)
        if isinstance(function, FunctionType):
            if source.belongs_to_author(function):
                return self._call_helper(function, args, kwargs)
            if function.__module__.startswith("tilewright."):
                return self._call_language(function, args, kwargs)
        elif source.belongs_to_author(type(function)):
            return self.call(type(function).__call__, [function, *args], kwargs)
        elif _has_plain_initialiser(function):
            self.call(function.__init__, [instance := object.__new__(function), *args], kwargs)
            return instance
        elif function is super and not args:  # Python would look for these in a frame of its own
            return super(self.frame.scope.read("__class__"), next(iter(self.frame.scope.variables.values())))
        elif function is reversed and len(args) == 1 and isinstance(args[0], range):
            return args[0][::-1]  # still a range, and so still a loop at run time
        elif (replacement := python_builtins.ON_TRACED.get(function)) and _holds_traced(args):
            return replacement(*args, **kwargs)
        return host_libraries.call(function, args, kwargs)

    def _call_language(self, function: FunctionType, args: Sequence[object], kwargs: dict[str, object]) -> object:
        try:
            return function(*args, **kwargs)
        except TypeError:
            _bind(f"tw.{function.__name__}", inspect.signature(function), args, kwargs)
            raise

    def _call_helper(self, function: FunctionType, args: Sequence[object], kwargs: dict[str, object]) -> object:
        helper = self.inlinable(function, source.lines_of(function))
        if helper is None or inspect.isgeneratorfunction(function):
            return function(*args, **kwargs)  # operators and tw functions still work; only control flow does not
        if not _holds_traced([args, kwargs]):
            # Given only constants, a helper may be any Python at all. If it uses the language, it stops at once.
            before = Snapshot([args, kwargs])
            try:
                with tracing(None):
                    return function(*args, **kwargs)
            except Exception:  # inlining meets the same fault, if it is one, and can name its line
                before.restore()
        return helper(*args, **kwargs)
