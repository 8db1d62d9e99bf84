"""Makes the test of each promise an effect, which no folding can then remove."""

from tilewright_dialect import ops
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-check-promises")
def check_promises(kernel: Kernel, options: Options) -> None:
    """With `--check-hints`, put a `tile.check_multiple` before each `tile.multiple_of`, used or not."""
    for op in tile_ops(kernel.body) if options.check_hints else ():
        if isinstance(op, ops.MultipleOf):
            with before(op.operation):
                ops.CheckMultiple.create(op.source, factor=op.factor)
