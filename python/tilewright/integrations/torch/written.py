"""Which of its tensors a kernel writes, read from its IR."""

from collections.abc import Mapping

from tilewright.jit.kernel import Kernel
from tilewright.runtime.built import Built
from tilewright.runtime.simulation import simulate
from tilewright.tuning.autotune import Tuned
from tilewright_dialect.errors import CompileError


def written_by(kernel: Kernel | Tuned | Built, arguments: Mapping[str, object]) -> set[str]:
    """Only the front end runs, so an array among `arguments` need only say that it is on the CPU."""
    if isinstance(kernel, Built):
        return {parameter.name for parameter in kernel._program.compiled.parameters if parameter.written}
    if isinstance(kernel, Kernel):
        return _written_in_ir(kernel, arguments)
    written, faults = set(), []
    for config in kernel.configs:
        try:
            written |= _written_in_ir(kernel.kernel.options(**config.options), {**arguments, **config.constants})
        except CompileError as fault:  # the tuner will drop it
            faults.append(fault)
    if len(faults) == len(kernel.configs):
        raise faults[0]
    return written


def _written_in_ir(kernel: Kernel, arguments: Mapping[str, object]) -> set[str]:
    from tilewright.jit import compiler

    with simulate():  # tracing needs no GPU, and the front end no target
        return compiler.written_in(kernel._source((), arguments))
