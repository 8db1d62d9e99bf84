"""Launches the kernel in an IR file on two blocks, on the device named `cuda` or `cpu`, and prints the end."""

import contextlib
import sys
from pathlib import Path

import torch

import tilewright as tw

path, device = sys.argv[1:]
source, memory = torch.arange(66.0, device=device), torch.full((70,), 7.0, device=device)
with tw.simulate(target="sm_90a") if device == "cpu" else contextlib.nullcontext():
    tw.compile_ir(Path(path).read_text(encoding="utf-8"), name=path)[2](source, memory[:68])
print(memory[62:].tolist())
