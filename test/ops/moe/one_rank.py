"""One process of test_parallel.py: `one_rank.py FOLDER RANK RANKS` reads its calls there and saves their results."""

import datetime
import sys
from pathlib import Path

import torch
from torch import distributed

import tilewright as tw
from tilewright.ops.moe import expert_parallel_experts

folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
store = distributed.FileStore(str(folder / "store"), ranks)
distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=datetime.timedelta(minutes=5))
with tw.simulate():
    calls = torch.load(folder / f"calls{rank}")
    torch.save([expert_parallel_experts(*args, **keywords) for args, keywords in calls], folder / f"results{rank}")
distributed.destroy_process_group()
