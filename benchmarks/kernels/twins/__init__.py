"""A Triton twin of each kernel, under the same name in a file of the same name.

A twin gets its sibling's grid and configurations, and each of its parameters by name: one of the sibling's arguments,
an extent of the case's shape, or a stride such as `x_stride0`. Triton specialises a stride of 1, and multiples of 16.
"""

import importlib
from collections.abc import Callable
from functools import partial

import torch
from benchmarks.kernels.cases import Case, Config, Problem
from triton.compiler import CompiledKernel


def compile_twin(case: Case, problem: Problem, config: Config) -> tuple[CompiledKernel, Callable[[], object]]:
    """Its code, and a function that launches it."""
    subject = importlib.import_module(f"{__name__}.{case.kernel.__module__.rpartition('.')[2]}")
    twin, given = getattr(subject, case.kernel.__name__), case.named(problem)
    tensors = {name: each for name, each in given.items() if isinstance(each, torch.Tensor)}
    strides = {f"{name}_stride{axis}": n for name, each in tensors.items() for axis, n in enumerate(each.stride())}
    known = {**case.shape, **given, **strides, **config}
    arguments = {name: known[name] for name in twin.arg_names if name in known}
    arguments |= {"num_warps": config["warps"], "num_stages": config.get("STAGES", 3)}
    grid = problem.grid(config) if callable(problem.grid) else problem.grid
    return twin.warmup(grid=grid, **arguments), partial(twin[grid], **arguments)
