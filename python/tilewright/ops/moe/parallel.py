"""A layer whose experts are divided among the processes of a `torch.distributed` group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import tilewright as tw
from tilewright.ops.core.arguments import Arguments, integer
from tilewright.ops.moe.experts import checked_experts
from tilewright.ops.moe.layer import check_tokens
from tilewright.ops.moe.routing import check_slot_count
from tilewright.ops.moe.row_kernels import launch_scatter, launch_sum
from tilewright.runtime.devices import Destination

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup


def expert_parallel_experts(
    hidden_states: "torch.Tensor",
    w1: tw.ArrayLike,
    w2: tw.ArrayLike,
    topk_weights: "torch.Tensor",
    topk_ids: "torch.Tensor",
    activation: object = "silu",
    apply_router_weight_on_input: bool = False,
    quant_config: object = None,
    *,
    group: "ProcessGroup | None" = None,
    num_max_tokens_per_rank: int | None = None,
    do_cpu_sync: bool = False,
    w1_scale: tw.ArrayLike | None = None,
    w2_scale: tw.ArrayLike | None = None,
    block_shape: Sequence[int] | None = None,
    w1_bias: tw.ArrayLike | None = None,
    w2_bias: tw.ArrayLike | None = None,
    use_ue8m0: bool = False,
) -> "torch.Tensor":
    """`fused_experts` for this process's tokens, where rank r holds the E experts from `r * E`. All ranks call it.

    A token goes once to each rank that has one of its experts, in FP8 if the weights are. Either give every rank the
    same `num_max_tokens_per_rank`, which fixes the size of each message so that the host never waits, or pass
    `do_cpu_sync=True`, which waits for the counts and sends only the rows that are needed.
    """
    import torch
    from torch import distributed

    call = Arguments()
    check_tokens(call, hidden_states, topk_weights, topk_ids)
    experts = checked_experts(
        call, w1, w2, activation, apply_router_weight_on_input, use_ue8m0, quant_config,
        w1_scale=w1_scale, w2_scale=w2_scale, block_shape=block_shape, w1_bias=w1_bias, w2_bias=w2_bias,
    )  # fmt: skip
    for name, value in {"hidden_states": hidden_states, "topk_weights": topk_weights, "topk_ids": topk_ids}.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"argument '{name}' is a {type(value).__name__}; torch.distributed needs a torch tensor")
    if bool(do_cpu_sync) == (num_max_tokens_per_rank is not None):
        raise TypeError("the size of the messages is open or given twice; pass num_max_tokens_per_rank or do_cpu_sync")
    capacity = None if do_cpu_sync else integer("num_max_tokens_per_rank", num_max_tokens_per_rank, len(topk_ids))
    if not distributed.is_initialized():
        raise RuntimeError("there is no process group; call torch.distributed.init_process_group first")
    rank, ranks, local = distributed.get_rank(group), distributed.get_world_size(group), len(w1)
    if rank < 0:
        raise ValueError("argument 'group' does not include this process; call this only on its members")
    check_slot_count("num_max_tokens_per_rank", (capacity or 0) * ranks * topk_ids.shape[1])
    where, ids = call.destination(experts.is_fp8), topk_ids.long()

    exchange = _Exchange(where, group, ids // local, ranks, capacity)
    x, scales = experts.prepare(where, hidden_states)
    x, scales = exchange.send(x), None if scales is None else exchange.send(scales)
    weights, ids = exchange.send(topk_weights), exchange.send(ids, fill=-1) - rank * local
    # With fixed sizes every rank's routes arrive. Otherwise those of the tokens that came here do, at least one each.
    total = local * (ranks if capacity else min(ranks, ids.shape[1]))
    return exchange.sum_back(experts.run(where, x, scales, weights, ids, None, total))


class _Exchange:
    """The rows of one all-to-all, by rank and then by token. `slots[t]` has the rows that carry token t, or -1."""

    def __init__(
        self, where: Destination, group: "ProcessGroup | None", owners: "torch.Tensor", ranks: int, capacity: int | None
    ) -> None:
        import torch
        from torch import distributed

        self.where, self.group = where, group
        everyone = torch.arange(ranks, device=owners.device)
        is_wanted = (owners[:, :, None] == everyone).any(1)
        counts = is_wanted.sum(0)
        if capacity is None:
            arriving = torch.empty_like(counts)
            distributed.all_to_all_single(arriving, counts, group=group)
            self.sent, self.received = torch.stack([counts, arriving]).tolist()
            starts = counts.cumsum(0) - counts
        else:
            self.sent = self.received = [capacity] * ranks
            starts = everyone * capacity
        rows = torch.where(is_wanted, starts + is_wanted.cumsum(0) - 1, -1).int()
        self.slots = rows.topk(min(ranks, owners.shape[1])).values

    def send(self, rows: "torch.Tensor", fill: int | None = None) -> "torch.Tensor":
        """Gives the rows that the other ranks send here. Those that carry no token hold `fill`, or anything."""
        shape = sum(self.sent), rows.shape[1]
        message = rows.new_empty(shape) if fill is None else rows.new_full(shape, fill)
        launch_scatter(self.where, (rows, None, None), (message, None, None), self.slots)
        return self._swap(message, self.sent, self.received)

    def sum_back(self, results: "torch.Tensor") -> "torch.Tensor":
        """Returns each row to the rank of its token, and adds up those of each token here."""
        rows = self._swap(results, self.received, self.sent)
        out = rows.new_empty((len(self.slots), rows.shape[1]))
        launch_sum(self.where, rows, self.slots, None, out)
        return out

    def _swap(self, message: "torch.Tensor", sent: list[int], received: list[int]) -> "torch.Tensor":
        import torch
        from torch import distributed

        answer = message.new_empty((sum(received), message.shape[1]))
        as_bytes = answer.view(torch.uint8), message.view(torch.uint8)  # not every back end knows FP8
        distributed.all_to_all_single(*as_bytes, received, sent, group=self.group)
        return answer
