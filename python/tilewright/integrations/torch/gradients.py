"""What autograd makes of an op that has no derivative: it runs, and a backward pass that reaches it raises."""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from tilewright.runtime.launch.no_gradient import NoGradient

Result = TypeVar("Result")


def is_differentiated(*args: object, **kwargs: object) -> bool:
    """Whether autograd, in either direction, may follow any of these values or of the tensors in these lists."""
    return (torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs)) or forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether this is an eager call under `torch.func`."""
    return not torch.compiler.is_dynamo_compiling() and torch._C._are_functorch_transforms_active()


def is_plain_autograd() -> bool:
    """Whether a derivative could only be asked of a backward pass, and not of forward mode or `torch.func`."""
    return forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()


def without_gradient(name: str, run: Callable[[], Result], arguments: object, written: object) -> Result:
    """What `run` gives. Its results and the tensors in `written` depend on `arguments`, and refuse any gradient."""
    sources, targets = _floats_in(arguments), _floats_in(written)
    for target in targets:
        _check_writable(name, target)
    results = run()

    def refusing(result: torch.Tensor) -> torch.Tensor:
        is_new = result.is_floating_point() and all(result is not target for target in targets)
        return refuse_gradient(name, result.detach(), sources) if is_new else result

    for target in targets:
        refuse_gradient(name, target, sources)
    return pytree.tree_map_only(torch.Tensor, refusing, results)


def refuse_gradient(name: str, tensor: torch.Tensor, sources: Sequence[torch.Tensor]) -> torch.Tensor:
    """Gives `tensor` itself a history in which the op `name` has made it from `sources`."""
    refusal, others = functools.partial(_refuse_now_or_in_the_graph, name), [s for s in sources if s is not tensor]
    # Inside the dispatcher it must be applied at one level of `torch.func`, and `Function.apply` would enter them all.
    with enable_single_level_autograd_function():
        return super(torch.autograd.Function, NoGradient).apply(tensor, name, refusal, *others)


def check_not_captured(name: str, written: object) -> None:
    """`torch.func` follows only its own tensors, and would lose what an op writes to any other."""
    if not all(map(torch._C._functorch.is_functorch_wrapped_tensor, _floats_in(written))):
        raise RuntimeError(
            f"{name} would write to a tensor from outside the function that torch.func transforms; "
            "make that tensor inside the function from one of its arguments, as with x.new_empty"
        )


def _floats_in(value: object) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(value) if isinstance(each, torch.Tensor) and each.is_floating_point()]


def _check_writable(name: str, target: torch.Tensor) -> None:
    """Torch would refuse it too, but only after the write."""
    base = target._base if target._is_view() else target
    if torch.is_grad_enabled() and target.requires_grad and (base.is_leaf or target.is_leaf):
        raise RuntimeError(
            f"{name} would write in place to a leaf that requires grad, or to a view of one; "
            "call it inside torch.no_grad(), or give it another tensor to write"
        )


def _refuse(name: str) -> NoReturn:
    raise RuntimeError(
        f"{name} has no gradient, and this backward pass needs one; if none is wanted, call it inside torch.no_grad() "
        "or on detached tensors, and otherwise from a torch.autograd.Function with a backward of its own"
    )


def _refuse_now_or_in_the_graph(name: str, grad: torch.Tensor) -> torch.Tensor:
    """`torch.compile` traces the backward pass when it compiles the forward one, so there the error is an op."""
    if not isinstance(grad, torch._subclasses.functional_tensor.FunctionalTensor | torch._subclasses.FakeTensor):
        _refuse(name)
    return _zero_or_refusal(grad, name)


@torch.library.custom_op("tilewright::no_gradient", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _zero_or_refusal(grad: torch.Tensor, name: str) -> torch.Tensor:
    """A compiled backward pass is given zeros for each result that the loss does not use, and zeros are then right."""
    if grad.float().any():
        _refuse(name)
    return grad.new_zeros((), dtype=torch.float32)


_zero_or_refusal.register_fake(lambda grad, name: grad.new_empty((), dtype=torch.float32))
