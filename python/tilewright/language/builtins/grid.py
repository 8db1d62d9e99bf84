"""Where a block is in its launch."""

from typing import Any

from tilewright.language import static
from tilewright.language.trace import builtin
from tilewright.language.values import Value
from tilewright_dialect import ops


@builtin
def block_id(axis: Any = 0) -> Value:
    """This block's place along `axis` of the grid."""
    return Value.of(ops.BlockId.build(axis=static.integer(axis, "the grid's axis", 0, 2)))


@builtin
def num_blocks(axis: Any = 0) -> Value:
    """The grid's extent along `axis`."""
    return Value.of(ops.NumBlocks.build(axis=static.integer(axis, "the grid's axis", 0, 2)))


@builtin
def cluster_rank() -> Value:
    """This block's number within its cluster; 0 without clusters."""
    return Value.of(ops.ClusterRank.build())
