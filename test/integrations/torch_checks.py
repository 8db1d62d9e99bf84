"""What the tests ask of any function that launches kernels. A problem makes its arguments for a size."""

from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.ops import PermuteHandle


def compiled(function, device, **options):
    """On a CPU, Inductor would spend seconds in the C++ compiler."""
    backend = "inductor" if device == "cuda" else "aot_eager"
    return torch.compile(function, backend=backend, **{"fullgraph": True, "dynamic": True} | options)


def compiling(is_allowed):
    return torch.compiler.set_stance("default" if is_allowed else "fail_on_recompile")


def made(problem, size, device, seed=0):
    torch.manual_seed(seed)
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), problem(size))


def leaves(value):
    return pytree.tree_leaves(pytree.tree_map_only(PermuteHandle, lambda handle: tuple(vars(handle).values()), value))


def assert_same(actual, expected):
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert (ours.dtype, ours.stride(), ours.requires_grad) == (
                theirs.dtype,
                theirs.stride(),
                theirs.requires_grad,
            )
            ours, theirs = ours.double(), theirs.double()
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        else:
            assert ours == theirs


def check_compiles_once(function, problem, sizes, device):
    fast = compiled(function, device)
    for size in sizes:
        ours, theirs = made(problem, size, device), made(problem, size, device)
        with compiling(size == sizes[0]):
            assert_same((fast(*ours), ours), (function(*theirs), theirs))


class Recorder(TorchDispatchMode):
    """Notes the calls of our ops."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "tilewright":
            self.calls.append((op, args, kwargs))
        return op(*args, **kwargs or {})


def _allclose(first, second, allclose=torch.allclose, **options):
    return allclose(*(each.float() if each.itemsize == 1 else each for each in (first, second)), **options)


def opcheck(function, *args):
    """Checks each op that the call reaches, and gives their names."""
    with Recorder() as recorder:
        function(*args)
    with mock.patch.object(torch, "allclose", _allclose):  # with which opcheck looks for writes, and which lacks FP8
        for call in recorder.calls:
            assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}
    return [op._opname for op, _, _ in recorder.calls]


def check_replays(function, problem, size):
    """In a graph captured by hand, and in those of `torch.compile`, on other values than they were captured with."""
    static = made(problem, size, "cuda")
    function(*static)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = function(*static)
    for tensor in leaves(static):
        if isinstance(tensor, torch.Tensor):
            torch._dynamo.mark_static_address(tensor)
    fast = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    with torch._inductor.config.patch({"triton.cudagraph_or_error": True}):
        for seed, run in enumerate([lambda: graph.replay() or results] + [lambda: fast(*static)] * 3, 1):
            fresh = made(problem, size, "cuda", seed)
            for target, source in zip(leaves(static), leaves(fresh), strict=True):
                if isinstance(target, torch.Tensor):
                    target.detach().copy_(source)
            torch.compiler.cudagraph_mark_step_begin()
            assert_same((run(), static), (function(*fresh), fresh))
