"""Tilewright in Hugging Face transformers.

Importing this adds `experts_implementation="tilewright"` and `attn_implementation="tilewright"`, and sends the dense
layers of FP8 checkpoints to the library's GEMM. `patch` sets both on a model, and fuses its norms and rotary embedding.
"""

# ruff: noqa: E402 - an older version may lack what is imported below

from transformers.utils.versions import require_version

require_version("transformers>=5.27", "Tilewright's integration needs it: pip install 'tilewright[transformers]'")

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations import finegrained_fp8, moe

from tilewright.integrations.transformers.attention import attention_forward, describe_mask
from tilewright.integrations.transformers.experts import NAME, experts_forward
from tilewright.integrations.transformers.fp8 import fp8_linear
from tilewright.integrations.transformers.patching import patch, train
from tilewright.integrations.transformers.workloads import workload

__all__ = ["patch", "workload"]

AttentionInterface.register(NAME, attention_forward)
AttentionMaskInterface.register(NAME, describe_mask)
moe.ALL_EXPERTS_FUNCTIONS.register(NAME, experts_forward)
finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS.register(NAME, experts_forward)
finegrained_fp8.fp8_linear = fp8_linear  # it has no registry
PreTrainedModel.train = train
