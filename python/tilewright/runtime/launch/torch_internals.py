"""The private parts of torch that a launch uses. Where one is missing, it does without, or with public API."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class TorchGuard(NamedTuple):
    """The guard that torch has for its own compiled code."""

    # Compares class, dtype, device, rank, `requires_grad` and dispatch keys. Those include the thread's, and so tell
    # of `torch.jit.trace` and of inference mode, but leave out dispatch modes.
    check: Callable[..., bool]
    dispatch_modes: Callable[[], int]
    needs_care: bool  # whether tensors that pass may require grad, or be inference tensors


def torch_guard(examples: "Sequence[Tensor]", are_dense_vectors: Sequence[bool]) -> TorchGuard | None:
    torch = sys.modules["torch"]
    try:
        guard = torch._C._dynamo.guards.TensorGuards(
            *examples,
            dynamic_dims_sizes=[[None] * each.ndim for each in examples],
            dynamic_dims_strides=[
                [1] if is_dense else [None] * each.ndim
                for each, is_dense in zip(examples, are_dense_vectors, strict=True)
            ],
        )
        # Only its lack of autograd's keys tells an inference tensor, so the guard is blind to that while they are off.
        is_blind = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality)
        needs_care = is_blind or any(each.requires_grad for each in examples)
        return TorchGuard(guard.check, torch._C._len_torch_dispatch_stack, needs_care)
    except (AttributeError, TypeError):
        return None


def has_modes() -> bool:
    """Whether anything may intercept torch's ops in this thread."""
    torch = sys.modules["torch"]
    dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", None)
    return not dispatch_modes or dispatch_modes() > 0 or torch.overrides.has_torch_function_unary(None)


def started_cuda_before_fork() -> bool:
    """Whether torch had called the driver in the process that this one was forked from."""
    torch = sys.modules.get("torch")
    return bool(torch and getattr(torch._C, "_cuda_isInBadFork", bool)())


def version_bumper() -> "Callable[[tuple[Tensor, ...]], None]":
    torch = sys.modules["torch"]
    return getattr(torch._C, "_increment_version", torch.autograd.graph.increment_version)


def stream_reader() -> Callable[[int], int]:
    """A function from a device to the handle of its current stream."""
    torch = sys.modules["torch"]
    return getattr(torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream)
