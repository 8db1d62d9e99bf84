"""Where a block is in its launch, and what may be assumed of a scalar."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT
from tilewright_dialect.definition import Attribute, Op, Result, operand
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.kinds import INDEX, SCALAR


class Position(Op):
    result = Result(INDEX)

    def infer(self) -> ir.Type:
        return types.scalar_type(INT64)


class GridPosition(Position):
    axis = Attribute(INT)

    def verify(self) -> None:
        self.check_axis(self.axis, 3)


class BlockId(GridPosition, name="block_id"):
    """This block's place along `axis` of the grid."""


class NumBlocks(GridPosition, name="num_blocks"):
    """The grid's extent along `axis`, in blocks."""


class ClusterRank(Position, name="cluster_rank"):
    """This block's number within its cluster; 0 without clusters."""


class ClusterId(Position, name="cluster_id"):
    """This cluster's number in the whole grid, axis 0 fastest. Without clusters each block is one."""


class NumClusters(Position, name="num_clusters"):
    """How many clusters the whole grid has."""


class WarpId(Position, name="warp_id"):
    """This warp's number within its role. It is the one scalar that differs between a role's warps."""

    internal = True


class MultipleOf(Op, name="multiple_of"):
    """`source`, with the author's promise that `factor` divides it. The simulator checks the promise."""

    source = operand(SCALAR)
    factor = Attribute(INT)
    result = Result(SCALAR)

    def infer(self) -> ir.Type:
        dtype = types.dtype_of(self.source.type)
        if not dtype.is_integer or not 1 <= self.factor <= dtype.int_range[1]:
            raise self.error(
                "multiple_of takes an integer and a positive factor that its type can hold",
                cause=f"it is given {types.describe(self.source.type)} and {self.factor}",
                remedy="write, say, tw.multiple_of(offset, 16)",
            )
        return self.source.type
