"""Checks that the blocks of a cluster can meet wherever their common buffers need it."""

from itertools import product

from tilewright_dialect import ops
from tilewright_dialect.locations import error_at, line_of
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.uniformity import differs_between_blocks
from tilewright_lowering.sync.model.accesses import meet_across_blocks
from tilewright_lowering.sync.model.nodes import Statement, Step
from tilewright_lowering.sync.model.program import Program


def check_cluster_buffers(kernel: Kernel, program: Program) -> None:
    if not program.cluster_buffers:
        return
    if len(program.roles) > 1:
        raise program.cluster_buffers[0].error(
            "a kernel with several roles cannot share a buffer or reduce across its cluster",
            cause="the blocks meet at a barrier that every thread must reach",
            remedy="leave the roles out, or pass the data through global memory with tw.arrive",
        )
    for statement in (node for node in program.roles[0].nested() if isinstance(node, Statement)):
        if statement.parts_blocks and not (statement.parent and statement.parent.parts_blocks):
            _check_apart(kernel, statement)


def _check_apart(kernel: Kernel, statement: Statement) -> None:
    """In code that the blocks run differently, none may count on what another writes there."""
    source = differs_between_blocks(kernel, [statement.operation])
    assert source is not None
    kind = "branch" if statement.is_branch else "loop"
    parting = f"the {kind} at {line_of(statement.location)} may run differently in each block"
    for node in statement.nested():
        if isinstance(node, Step) and node.kind is ops.Barrier and node.attributes["scope"] == "cluster":
            summary = "undecided: some blocks may skip this cluster barrier"
            raise error_at(node.location, summary, cause=parting, remedy=f"take it out of that {kind}")
    accesses = [access for access in statement.all_accesses if access.spans_cluster]
    for write, read in product(accesses, repeat=2):
        is_passed_on = write.effect.writes and not read.effect.writes
        if is_passed_on and meet_across_blocks(write, read):
            raise error_at(
                read.statement.location,
                "the blocks of the cluster cannot wait for one another here",
                cause=f"{write.event}, and {parting}, since it depends on {line_of(source.operation.location)}",
                remedy="let all its blocks do this together: loop over tw.tiles(..., per_cluster=True), take the row "
                "from tw.block_id(0) // tw.cluster_size(), and choose values with tw.where",
            )
