"""One process of test_parallel.py: `one_rank.py FOLDER RANK RANKS` reads its calls there and saves their results."""

import datetime
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard

import tilewright as tw
from tilewright.ops.moe import expert_parallel_experts

folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
store = distributed.FileStore(str(folder / "store"), ranks)
distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=datetime.timedelta(minutes=5))


class Layer(torch.nn.Module):
    """Its experts are DTensors, and FSDP2 shards the rest."""

    def __init__(self, w1, w2, gains, sizing):
        super().__init__()
        self.w1, self.w2 = (torch.nn.Parameter(DTensor.from_local(each, mesh, [Shard(0)])) for each in (w1, w2))
        self.gains, self.sizing = torch.nn.Parameter(gains), sizing

    def forward(self, x, weights, ids):
        return expert_parallel_experts(x * self.gains, self.w1, self.w2, weights, ids, **self.sizing)


def trained(x, w1, w2, weights, ids, gains, grad, sizing, compiles):
    layer = Layer(w1, w2, gains, sizing)
    fully_shard(layer, mesh=mesh, ignored_params={layer.w1, layer.w2})
    layer.set_force_sum_reduction_for_comms(True)  # gloo cannot average
    if compiles:
        layer.forward = torch.compile(layer.forward, backend="aot_eager", fullgraph=True)
    out = layer(x.requires_grad_(), weights.requires_grad_(), ids)
    out.backward(grad)
    sharded = layer.w1.grad, layer.w2.grad, layer.gains.grad
    return out.detach(), x.grad, weights.grad, *(each.full_tensor() for each in sharded)


mesh = init_device_mesh("cpu", (ranks,))
with tw.simulate():
    torch.save([trained(*each) for each in torch.load(folder / f"steps{rank}")], folder / f"gradients{rank}")
    calls = torch.load(folder / f"calls{rank}")
    torch.save([expert_parallel_experts(*args, **keywords) for args, keywords in calls], folder / f"results{rank}")
distributed.destroy_process_group()
