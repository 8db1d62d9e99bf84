"""Drives the front end and the lowering. Importing this loads MLIR."""

import functools
import gc
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FunctionType

from mlir import ir

from tilewright.language.builtins.target import compiling_for
from tilewright.language.frontend.translation import translate
from tilewright.runtime.options import KernelOptions
from tilewright.runtime.program import Program
from tilewright.runtime.storage import cache
from tilewright_dialect import ops
from tilewright_dialect.errors import UNKNOWN_LINE, SourceLine
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import written_roots
from tilewright_lowering.interface import Compiled, Options, Parameter
from tilewright_lowering.parsing import check_front_end, parse
from tilewright_lowering.profiling.records import Probes

# Threads take turns in the compiler. They lose nothing by it, since it holds the GIL.
_turn = threading.RLock()
os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


@contextmanager
def _compiling() -> Iterator[None]:
    """Its short-lived objects would set off full collections, each of which walks all of torch: 0.1 s or more."""
    with _turn:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


@dataclass(frozen=True)
class Source:
    """A variant as the front end leaves it. The lowering sees `exact_text` and `options`, and nothing else."""

    name: str
    where: SourceLine
    text: str
    exact_text: str  # in MLIR's generic form, which also keeps the locations of a loop's arguments
    options: Options
    constants: Mapping[str, object] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)


Lower = Callable[[Source], Compiled]


def _source(module: ir.Module, options: Options) -> Source:
    found = [(kernel.name, source_lines(kernel.operation.location)[0]) for kernel in Kernel.all_in(module.operation)]
    name, where = found[0] if found else ("", UNKNOWN_LINE)  # the lowering refuses any other number than one
    printed = functools.partial(module.operation.get_asm, enable_debug_info=True)
    return Source(name, where, printed(), printed(print_generic_op_form=True), options)


def translated(
    function: FunctionType,
    lines: list[str],
    parameters: Sequence[Parameter],
    constants: Mapping[str, object],
    aliases: Mapping[str, str],
    kernel_options: KernelOptions,
    options: Options,
) -> Source:
    attributes = {name: getattr(kernel_options, name) for name in ("warps", "cluster", "pdl")}
    with _turn, compiling_for(options.target):
        source = _source(translate(function, lines, parameters, constants, aliases, attributes), options)
    return replace(source, name=function.__name__, constants=constants, aliases=aliases)


def written_in(source: Source) -> set[str]:
    """The names of the tensors that a variant writes."""
    with _turn:
        module = parse(source.exact_text)
        [kernel] = Kernel.all_in(module.operation)
        roots = written_roots(kernel.body)
        return {kernel.argument_name(n) for n, argument in enumerate(kernel.body.arguments) if argument in roots}


def lower_text(text: str, options: Options) -> Compiled:
    from tilewright_lowering import pipeline

    with _compiling():
        return pipeline.compile_module(parse(text), options)


def lower_with_probes(text: str, options: Options, is_coarse: bool) -> tuple[Compiled, Probes]:
    from tilewright_lowering import pipeline

    with _turn:
        return pipeline.compile_with_probes(parse(text), options, is_coarse)


def program_for(source: Source, lower: Lower | None = None) -> Program:
    """`lower` stands in for `lower_text`, to do the work elsewhere."""
    inputs = source.exact_text, source.options
    make = functools.partial(lower, source) if lower else functools.partial(lower_text, *inputs)
    compiled = cache.lowered(*inputs, make)

    @functools.cache
    def ir_at(stage: str) -> str:
        if stage == "tile":
            return source.text
        from tilewright_lowering import pipeline

        with _turn:
            return pipeline.ir_at(source.exact_text, source.options, stage)

    target, is_debug = source.options.target, source.options.wait_timeout
    program = Program(source.name, compiled, target, source.where, ir_at, source.constants, source.aliases, is_debug)
    if not source.options.check_hints and f'"{ops.MultipleOf.name}"' in source.exact_text:
        checking = replace(source, options=replace(source.options, check_hints=True))
        program.checked = functools.cache(
            lambda: replace(program_for(checking).compiled, parameters=program.compiled.parameters)
        )
    if "wgmma.mma_async" in compiled.ptx:
        in_order = replace(source, options=replace(source.options, in_order=True))
        program.in_order = lambda: program_for(in_order).compiled
    return program


def from_text(text: str, name: str, options: Options) -> tuple[Program, tuple[str, ...]]:
    """Also gives the names that a launch passes, in order."""
    with _turn:
        check_front_end(module := parse(text, name))
        source = _source(module, options)
    program = program_for(source)  # which refuses malformed arguments
    with _turn, module.context:
        [kernel] = Kernel.all_in(module.operation)
        arguments = [(kernel.argument_name(i), kernel.same_as(i)) for i in range(len(kernel.body.arguments))]
    is_ambiguous = len(dict(arguments)) < len(arguments)  # a launch finds them by name
    names = tuple(f"{each}_{index}" if is_ambiguous else each for index, (each, _) in enumerate(arguments))
    program.aliases = {names[index]: names[first] for index, (_, first) in enumerate(arguments) if first is not None}
    own = zip(program.compiled.parameters, (each for each in names if each not in program.aliases), strict=True)
    program.compiled = replace(program.compiled, parameters=tuple(replace(each, name=new) for each, new in own))
    return program, names
