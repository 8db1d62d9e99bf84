"""The all-to-all that takes tokens to the ranks of their experts, and the results back."""

from typing import TYPE_CHECKING, NamedTuple

from tilewright.ops.core.arguments import integer
from tilewright.ops.moe.routing import check_slot_count
from tilewright.ops.moe.row_kernels import launch_scatter, launch_sum
from tilewright.runtime.devices import Destination

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup


class Exchange(NamedTuple):
    """Its rows are in the order of the ranks, and then of the tokens."""

    group: "ProcessGroup"
    slots: "torch.Tensor"  # for each token, the rows that carry it, or -1
    sent: list[int]  # rows, by rank
    received: list[int]

    @property
    def rank(self) -> int:
        return self.group.rank()

    def send(self, where: Destination, rows: "torch.Tensor", fill: int | None = None) -> "torch.Tensor":
        """Gives the rows that the other ranks send here. Those that carry no token hold `fill`, or anything."""
        shape = sum(self.sent), rows.shape[1]
        message = rows.new_empty(shape) if fill is None else rows.new_full(shape, fill)
        launch_scatter(where, (rows, None, None), (message, None, None), self.slots)
        return self._swap(message, self.sent, self.received)

    def sum_back(self, where: Destination, results: "torch.Tensor") -> "torch.Tensor":
        """Returns each row to the rank of its token, and adds up those of each token here."""
        rows = self._swap(results, self.received, self.sent)
        out = rows.new_empty((len(self.slots), rows.shape[1]))
        launch_sum(where, rows, self.slots, None, out)
        return out

    def _swap(self, message: "torch.Tensor", sent: list[int], received: list[int]) -> "torch.Tensor":
        import torch
        from torch import distributed

        answer = message.new_empty((sum(received), message.shape[1]))
        as_bytes = answer.view(torch.uint8), message.view(torch.uint8)  # not every back end knows FP8
        distributed.all_to_all_single(*as_bytes, received, sent, group=self.group)
        return answer


def plan_exchange(group: "ProcessGroup | None", owners: "torch.Tensor", capacity: int | None, waits: bool) -> Exchange:
    """`owners` has the rank of each route's expert. It `waits` for the counts, or sends `capacity` rows to each."""
    import torch
    from torch import distributed

    if bool(waits) == (capacity is not None):
        raise TypeError("the size of the messages is open or given twice; pass num_max_tokens_per_rank or do_cpu_sync")
    if capacity is not None:
        capacity = integer("num_max_tokens_per_rank", capacity, owners.shape[0])
    if not distributed.is_initialized():
        raise RuntimeError("there is no process group; call torch.distributed.init_process_group first")
    if distributed.get_rank(group) < 0:
        raise ValueError("argument 'group' does not include this process; call this only on its members")
    ranks, top_k = distributed.get_world_size(group), owners.shape[1]
    check_slot_count("num_max_tokens_per_rank", (capacity or 0) * ranks * top_k)

    everyone = torch.arange(ranks, device=owners.device)
    is_wanted = (owners[:, :, None] == everyone).any(1)
    if capacity is None:
        arriving = torch.empty_like(counts := is_wanted.sum(0))
        distributed.all_to_all_single(arriving, counts, group=group)
        (sent, received), starts = torch.stack([counts, arriving]).tolist(), counts.cumsum(0) - counts
    else:
        sent, received, starts = [capacity] * ranks, [capacity] * ranks, everyone * capacity
    rows = torch.where(is_wanted, starts + is_wanted.cumsum(0) - 1, -1).int()
    return Exchange(group or distributed.group.WORLD, rows.topk(min(ranks, top_k)).values, sent, received)
