"""Tilewright in PyTorch. Importing this registers the library's functions under `torch.ops.tilewright`."""

from tilewright.integrations.torch import library as library
from tilewright.integrations.torch.checkpoints import sort_gptq_groups
from tilewright.integrations.torch.kernels import custom_op
from tilewright.integrations.torch.linear import FP8Linear

__all__ = ["FP8Linear", "custom_op", "sort_gptq_groups"]
