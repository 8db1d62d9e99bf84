"""In a debug build, a wait that has lasted five seconds fails as a device assertion."""

from mlir.dialects import nvvm

from tilewright_dialect.definition import Op
from tilewright_lowering.patterns.assertions import fail_assertion
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit.emitter import Flag

_NANOSECONDS = 5_000_000_000


class Timeout:
    """Made where the wait begins."""

    def __init__(self, op: Op, message: str, ctx: Context) -> None:
        self._op, self._message, self._ctx = op, message, ctx
        self._start = nvvm.read_ptx_sreg_globaltimer(ctx.e.i64) if ctx.options.wait_timeout else None

    def check(self, is_waiting: Flag) -> None:
        if self._start is None:
            return
        e = self._ctx.e
        waited = e.binary("sub", nvvm.read_ptx_sreg_globaltimer(e.i64), self._start)
        is_late = e.compare("sgt", waited, e.constant(_NANOSECONDS, 64))
        e.when(e.all(is_late, is_waiting), lambda: fail_assertion(self._op, self._message, self._ctx))
