"""Shared memory that the blocks of a cluster use together."""

from collections.abc import Iterator
from dataclasses import replace

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.ops.memory import Buffer, RegisterAccess
from tilewright_dialect.ops.views import View
from tilewright_dialect.structure import Kernel, ancestors
from tilewright_dialect.targets import Feature


def _accessors(view: ir.Value) -> Iterator[Op]:
    for user in filter(None, (as_tile_op(use.owner) for use in view.uses)):
        if isinstance(user, View):
            yield from _accessors(user.result)
        elif any(use.view == view for use in user.memory_uses()):
            yield user


class ClusterShared(Buffer, name="cluster_shared"):
    """A buffer with undefined contents, whose part `r` along the first axis lies in block `r` of the cluster.

    Every block can load, store and update all of it. Their accesses take effect in program order, as one role's do.
    """

    needs = Feature.CLUSTERS

    @property
    def layout(self) -> SharedLayout:
        """That of one block's part."""
        whole = super().layout
        return replace(whole, shape=(1, *whole.shape[1:]))

    def verify(self) -> None:
        super().verify()
        kernel = next(Kernel(each) for each in ancestors(self.operation) if each.name == Kernel.OP_NAME)
        blocks, *part = types.shape_of(self.result.type)
        if blocks != kernel.cluster_size or not part or not self.layout.inner:
            raise self.error(
                "this buffer does not have one part for each block",
                cause=f"it is {types.describe(self.result.type)}, and a cluster has {kernel.cluster_size} block(s)",
                remedy="make that the first extent, and give it a further axis that is contiguous",
            )
        for op in _accessors(self.result):
            if not isinstance(op, RegisterAccess):
                raise op.error(
                    f"{op.noun} cannot use a cluster's buffer",
                    cause="only loads, stores and atomics of tiles and scalars reach other blocks",
                    remedy="go through a tile, with tw.load and tw.store",
                )
