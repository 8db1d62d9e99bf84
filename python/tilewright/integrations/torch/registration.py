"""The one place where a function that launches kernels is given to `torch.library`."""

from collections.abc import Callable

import torch

from tilewright.integrations.torch.gradients import is_differentiated, without_gradient
from tilewright.ops.core.tracing import is_traced
from tilewright.runtime.simulation import dry_run

_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")


# With one of these sets of dispatch keys, nothing lies between autograd and the kernels.
_PLAIN = {
    (torch.DispatchKeySet(torch.DispatchKey.AutogradCPU) | torch.DispatchKeySet(torch.DispatchKey.CPU)).raw_repr(),
    (torch.DispatchKeySet(torch.DispatchKey.AutogradCUDA) | torch.DispatchKeySet(torch.DispatchKey.CUDA)).raw_repr(),
}


def needs_op(like: torch.Tensor) -> bool:
    """In an autograd function: whether a tracer must see a call, there is no data, or a second derivative is asked."""
    return is_traced() or torch.is_grad_enabled() or (like.is_meta and not dry_run())


def define(
    name: str,
    schema: str,
    real: Callable[..., object],
    fake: Callable[..., object],
    title: str,
    with_gradient: Callable[..., object] | None = None,
) -> torch._ops.OpOverload:
    """Errors call the op `title`. With `torch.library.custom_op`, every launch would be dispatched twice.

    `with_gradient` makes a call that autograd follows, or gives None if it cannot.
    """
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.tilewright, name).default
    written = [(position, each.name) for position, each in enumerate(op._schema.arguments) if each.is_write]
    real_without_grad = torch.no_grad()(real)

    def autograd(keys: torch.DispatchKeySet, *args: object, **kwargs: object) -> object:
        def below_autograd() -> object:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)

        if is_differentiated(*args, **kwargs):
            if with_gradient and (result := with_gradient(*args, **kwargs)) is not None:
                return result
            targets = [args[position] if position < len(args) else kwargs.get(each) for position, each in written]
            return without_gradient(title, below_autograd, (args, kwargs), targets)
        return real(*args, **kwargs) if keys.raw_repr() in _PLAIN else below_autograd()

    def unrecorded(*args: object, **kwargs: object) -> object:
        return (real_without_grad if torch.is_grad_enabled() else real)(*args, **kwargs)

    _LIBRARY.impl(name, unrecorded, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    return op
