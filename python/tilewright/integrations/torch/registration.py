"""The one place where an op is given to `torch.library`."""

from collections.abc import Callable
from typing import Any

import torch

_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")


def define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """`torch.library.custom_op` would put two more Python frames in front of every launch."""
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # as in an eager call, autograd sees nothing
    torch.library.register_fake(f"tilewright::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.tilewright, name).default
