"""`@tw.kernel` and `tw.compile_ir`: which variant a call needs, compiled when it is first needed."""

import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Self, Unpack, overload

from tilewright.jit.variants import Code, Translation, Variant
from tilewright.language.frontend.source import fresh_lines_of
from tilewright.language.host import marks_constant
from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays import aliasing, nesting
from tilewright.runtime.arrays.arguments import Argument, Array, Nest, Scalar
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.built import Built
from tilewright.runtime.guards.constants import key_of, normalised
from tilewright.runtime.guards.dependencies import signature_guards
from tilewright.runtime.launch.calls import Call, arrays_among, parameter_for
from tilewright.runtime.launch.grids import Grid
from tilewright.runtime.launch.launchable import Checked, Launchable, Recent
from tilewright.runtime.launch.signature import Signature
from tilewright.runtime.options import KernelOptions, OptionChanges, Stream
from tilewright.runtime.program import Program
from tilewright.runtime.storage import bundle
from tilewright_dialect.errors import CompileError, SourceLine
from tilewright_dialect.targets import Target
from tilewright_lowering.interface import Options

if TYPE_CHECKING:
    from tilewright.jit.compiler import Lower, Source

_MOST_PROGRAMS = 64
_MOST_RECOMPILES = 1000  # a GPU keeps all code that it has loaded, since a captured graph may still launch it


def _lowering_options(options: KernelOptions, default: Callable[[], Target]) -> Options:
    is_simulated = simulation.active() is not None and not simulation.dry_run()
    return Options(
        options.target or default(), check_hints=is_simulated, wait_timeout=options.debug and not is_simulated
    )


def _is_const(annotation: object, namespace: Mapping[str, object]) -> bool:
    if isinstance(annotation, str):  # postponed, and perhaps naming an import that only the enclosing function has
        return any(name == "Const" or marks_constant(namespace.get(name)) for name in re.findall(r"\w+", annotation))
    return marks_constant(annotation)


def _structure(arguments: Mapping[str, Argument]) -> dict[str, Nest | None]:
    """The arguments that are settled at compile time, as constants are."""
    return {name: each for name, each in arguments.items() if each is None or isinstance(each, Nest)}


def _identical(arguments: Mapping[str, Argument]) -> dict[str, str]:
    return aliasing.identical_to_earlier({name: each for name, each in arguments.items() if isinstance(each, Array)})


def _written_aliases(identical: Mapping[str, str], written: Iterable[str]) -> dict[str, str]:
    firsts = {identical.get(name, name) for name in written}
    return {name: first for name, first in identical.items() if first in firsts}


class Kernel(Launchable):
    """A function in the tile language. `kernel[grid](...)` launches it; one with a `tw.tiles` loop needs no grid."""

    _chooses_code = True

    def __init__(self, function: Callable[..., object], options: KernelOptions) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"tw.kernel is given a {type(function).__name__}; decorate a function, with any options as keywords"
            )
        functools.update_wrapper(self, function)
        super().__init__(options)
        self.__tilewright_function__ = function
        self._read_signature()
        self._lines = fresh_lines_of(function)  # by the first call the file may have been edited
        self._variants: Recent[Variant] = Recent()
        self._programs: Recent[Program] = Recent(_MOST_PROGRAMS)  # by IR, which many translations may share

    def _read_signature(self) -> None:
        function = self.__tilewright_function__
        code = function.__code__
        parameters = inspect.signature(function, follow_wrapped=False).parameters
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_COROUTINE):
            raise CompileError(
                "a kernel must be a plain function with named parameters",
                "it is `async`, or takes *args or **kwargs",
                "name each parameter, and put @tw.kernel directly above the `def`",
                SourceLine(code.co_filename, code.co_firstlineno),
            )
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        self._signature = Signature(function.__name__, tuple(parameters), code.co_argcount, defaults)
        constant = {name for name, each in parameters.items() if _is_const(each.annotation, function.__globals__)}
        self._constant = [(name, label(name)) for name in parameters if name in constant]
        self._run_time = [name for name in parameters if name not in constant]
        self._signature_guards = signature_guards(function)

    def _current_signature(self) -> Signature:
        """A reloader may replace a function's code and defaults in place."""
        if self._signature_guards.changed():
            self._read_signature()
        return self._signature

    def options(self, **changes: Unpack[OptionChanges]) -> Self:
        """This kernel with other options: `target`, `warps`, `cluster`, `pdl`, `stream` and `debug`."""
        return self._with_options(changes)

    def compile(self, /, *args: object, **kwargs: object) -> Built:
        """Compiles for these arguments without launching. It needs no GPU, and a tensor may be a `tw.spec`."""
        bound, arguments = self._bind(args, kwargs)
        code, program = self._program(bound, arguments, lambda: devices.default_target(arrays_among(arguments)))
        stream, built = self._options.stream, code.built
        program = program.with_constants(self._constants(bound, arguments))
        return built.get(stream) or built.remember(stream, Built(program, self._signature, self._options))

    def __reduce__(self) -> tuple[object, ...]:
        return self._by_name() or (Kernel, (self.__tilewright_function__, self._portable_options()))

    def __repr__(self) -> str:
        return f"<tw.kernel {self._signature.kernel}>"

    def _bind(
        self, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> tuple[dict[str, object], dict[str, Argument]]:
        bound = self._current_signature().bind(args, kwargs)
        return bound, nesting.described(bound, self._run_time)

    def _check(
        self, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object], lower: "Lower | None" = None
    ) -> Checked:
        bound, arguments = self._bind(args, kwargs)
        destination = devices.destination(arrays_among(arguments))
        code, program = self._program(bound, arguments, lambda: destination.target, lower)
        for name, other in program.aliases.items():
            if isinstance(array := arguments[name], Array) and array.writable:
                arguments[other] = array  # a read-only view of a writable array is no obstacle
        return Checked(Call(program, arguments, destination.device), self._signature.names, bound, code.guards)

    def _constants(self, bound: Mapping[str, object], arguments: Mapping[str, Argument]) -> dict[str, object]:
        return {name: normalised(bound[name]) for name, _ in self._constant} | _structure(arguments)

    def _constants_key(self, bound: Mapping[str, object]) -> Hashable:
        return tuple([key_of(what, bound[name]) for name, what in self._constant])

    def _program(
        self,
        bound: Mapping[str, object],
        arguments: Mapping[str, Argument],
        default: Callable[[], Target],
        lower: "Lower | None" = None,
    ) -> tuple[Code, Program]:
        """Compiled code takes its tensors to be distinct, so one that is written under two names is made one."""
        options = _lowering_options(self._options, default)
        code = self._code(bound, arguments, {}, options, lower)
        written = (each.name for each in code.programs[0].compiled.parameters if each.written)
        if aliases := _written_aliases(_identical(arguments), written):
            code = self._code(bound, arguments, aliases, options, lower)
        return code, code.programs[0]

    def _code(
        self,
        bound: Mapping[str, object],
        arguments: Mapping[str, Argument],
        aliases: dict[str, str],
        options: Options,
        lower: "Lower | None",
    ) -> Code:
        """From this process, or else from a bundle, or else from the compiler."""
        variant = self._variant(bound, arguments, aliases, options)
        if (code := variant.bundled.current() or variant.translations.current()) and code.programs:
            return code
        if bundle.any_installed() and (code := variant.from_bundle(self._constants(bound, arguments))):
            return code
        from tilewright.jit import compiler

        source = (translation := self._translation(variant, bound, arguments)).source
        key = source.exact_text, source.options
        program = self._programs.get(key) or self._programs.remember(key, compiler.program_for(source, lower))
        translation.programs.append(program.with_constants(source.constants))
        return translation

    def _rehearse(self, run: simulation.DryRun, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        bound, arguments = self._bind(args, kwargs)
        options = _lowering_options(self._options, lambda: run.target)
        variant = self._variant(bound, arguments, {}, options)
        run.record(variant, translation := self._translation(variant, bound, arguments))
        if (identical := _identical(arguments)) and (aliases := _written_aliases(identical, translation.written)):
            variant = self._variant(bound, arguments, aliases, options)
            run.record(variant, self._translation(variant, bound, arguments))

    def _source(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> "Source":
        """What the front end makes of a launch, taking its tensors to be distinct."""
        bound, arguments = self._bind(args, kwargs)
        destination = devices.destination(arrays_among(arguments))
        options = _lowering_options(self._options, lambda: destination.target)
        return self._translation(self._variant(bound, arguments, {}, options), bound, arguments).source

    def _variant(
        self, bound: Mapping[str, object], arguments: Mapping[str, Argument], aliases: dict[str, str], options: Options
    ) -> Variant:
        parameters = tuple(
            parameter_for(name, a)
            for name, a in arguments.items()
            if isinstance(a, Array | Scalar) and name not in aliases
        )
        constants = self._constants_key(bound), *_structure(arguments).items()
        key = (options, self._options.code_key[1:], constants, parameters, *aliases.items())
        return self._variants.get(key) or self._variants.remember(
            key, Variant(self.__tilewright_function__, self._options, options, parameters, aliases)
        )

    def _translation(
        self, variant: Variant, bound: Mapping[str, object], arguments: Mapping[str, Argument]
    ) -> Translation:
        if translation := variant.translations.current():
            return translation
        from tilewright.jit import compiler

        function, constants = variant.function, self._constants(bound, arguments)
        parameters, aliases, options = variant.parameters, variant.aliases, variant.options
        guards = variant.guards(constants)
        source = compiler.translated(function, self._lines, parameters, constants, aliases, self._options, options)
        variant.compiles += (is_new := (source.exact_text, options) not in self._programs)
        if is_new and variant.compiles > _MOST_RECOMPILES:
            raise CompileError(
                f"{source.name} has been compiled {_MOST_RECOMPILES} times for the same arguments",
                f"it reads '{variant.translations.changed()}', which keeps changing, and is compiled into its code",
                "pass a value that changes as an argument",
                source.where,
            )
        # What changes during one translation may be another thread's doing, so the next launch translates again.
        # What changes during two in a row is a helper's own, such as a counter, and must not have that effect for ever.
        was_disturbed, variant.was_disturbed = variant.was_disturbed, guards.changed() is not None
        if was_disturbed and variant.was_disturbed:
            guards = variant.guards(constants)
        return variant.translations.add(guards, Translation(source, guards))


@overload
def kernel(function: Callable[..., object], /, **options: Unpack[OptionChanges]) -> Kernel: ...
@overload
def kernel(**options: Unpack[OptionChanges]) -> Callable[[Callable[..., object]], Kernel]: ...
def kernel(
    function: Callable[..., object] | None = None, /, **options: Unpack[OptionChanges]
) -> Kernel | Callable[[Callable[..., object]], Kernel]:
    """Makes a function a kernel, as `@tw.kernel` or, with the options of `Kernel.options`, as `@tw.kernel(warps=4)`."""
    checked = KernelOptions().updated(options)
    return functools.partial(Kernel, options=checked) if function is None else Kernel(function, checked)


def compile_ir(
    text: str, *, target: str | None = None, stream: Stream | None = None, debug: bool = False, name: str = "<ir>"
) -> Built:
    """Compiles a module of `tile` IR with one kernel. Errors call the text `name`."""
    from tilewright.jit import compiler

    if not isinstance(text, str):
        raise TypeError(f"tw.compile_ir is given a {type(text).__name__}; pass the IR as a str")
    options = KernelOptions().updated({"target": target, "stream": stream, "debug": debug})
    program, names = compiler.from_text(text, name, _lowering_options(options, lambda: devices.default_target({})))
    return Built(program, Signature(program.name, names, len(names)), options)
