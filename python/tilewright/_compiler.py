"""Drives the front end and the lowering. Importing this loads MLIR."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FunctionType

from mlir import ir

from tilewright.language.translation import translate
from tilewright.runtime.options import KernelOptions
from tilewright.runtime.program import Program
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_lowering import pipeline
from tilewright_lowering.interface import Options, Parameter


def _program(module: ir.Module, options: Options) -> Program:
    text = module.operation.get_asm(enable_debug_info=True)
    # Noted first, as compiling consumes the module. It also refuses any other number of kernels than one.
    found = [(kernel.name, source_lines(kernel.operation.location)[0]) for kernel in Kernel.all_in(module.operation)]
    compiled = pipeline.compile_module(module, options)

    @functools.cache
    def ir_at(stage: str) -> str:
        return text if stage == "tile" else pipeline.ir_at(text, options, stage)

    ((name, where),) = found
    return Program(name, compiled, options.target, where, ir_at, is_debug=options.wait_timeout)


def from_function(
    function: FunctionType,
    lines: list[str],
    parameters: Sequence[Parameter],
    constants: Mapping[str, object],
    aliases: Mapping[str, str],
    kernel_options: KernelOptions,
    options: Options,
) -> Program:
    attributes = {name: getattr(kernel_options, name) for name in ("warps", "cluster", "pdl")}
    module = translate(function, lines, parameters, constants, aliases, attributes)
    return replace(_program(module, options), name=function.__name__, constants=constants, aliases=aliases)


def from_text(text: str, name: str, options: Options) -> Program:
    program = _program(pipeline.parse(text, name), options)
    parameters = program.compiled.parameters
    if len({parameter.name for parameter in parameters}) < len(parameters):  # a launch finds them by name
        numbered = tuple(replace(each, name=f"{each.name}_{index}") for index, each in enumerate(parameters))
        program.compiled = replace(program.compiled, parameters=numbered)
    return program
