"""A replay must ask the driver for the very launches that the function would, on each call's own memory."""

import functools
import inspect
import struct
import weakref

import pytest
import torch
from torch.utils import _pytree as pytree

import tilewright as tw
from tilewright import ops
from tilewright.ops.core.arrays import empty
from tilewright.runtime.launch import replay
from tilewright.runtime.launch.replay import allocated, replayed


class OnGpu(torch.Tensor):
    """Memory on the CPU, which the stand-in driver never reads."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def get_device(self):
        return 0

    def new_empty(self, *args, **kwargs):
        return super().new_empty(*args, **kwargs).as_subclass(OnGpu)

    def new_empty_strided(self, *args, **kwargs):
        return super().new_empty_strided(*args, **kwargs).as_subclass(OnGpu)


def matrix(rows=64):
    return torch.zeros(rows, 64, dtype=torch.float16).as_subclass(OnGpu)


def multiply(a, b, c, scale):
    x, y = tw.load(a, (0, 0), (64, 64)), tw.load(b, (0, 0), (64, 64))
    tw.store(c, (0, 0), (tw.dot(x, y.T) * scale).to(c.dtype))


product = None


@pytest.fixture(autouse=True)
def fresh_kernel(monkeypatch):
    """A kernel stays loaded in the driver that first ran it."""
    monkeypatch.setitem(globals(), "product", tw.kernel(multiply))


def counted(function, *settings):
    def call(*args, **kwargs):
        runs.append(args)
        return function(*args, **kwargs)

    runs = []
    return replayed(call, *settings), runs


def chain(a, b, scale=1.0):
    middle, out = empty(a, (72, 64), "float16"), empty(a, (len(a), 64), "float16")
    product[1](a, b, middle[8:].as_subclass(OnGpu), scale)
    product[2](middle, b, out, 2.0)
    return out


def addresses(launch):
    """Of its three tensors: in their tensor maps, and as pointers."""
    maps = [value for value in launch.values if len(value) == 128]
    words = *maps, *launch.values[len(maps) :][0:15:5]
    return [struct.unpack_from("<Q", word)[0] for word in words]


def test_a_replay_patches_every_address_and_keeps_all_else(fake):
    function, runs = counted(chain)
    kept = [(matrix(), matrix()) for _ in range(6)]
    outs = [function(a, b, scale=3.0) for a, b in kept]
    assert len(runs) == 3
    for (a, b), out, first, second in zip(kept, outs, fake.launches[::2], fake.launches[1::2], strict=True):
        middle = addresses(second)[0]
        assert addresses(first) == [a.data_ptr(), b.data_ptr(), middle + 8 * 128] * 2
        assert addresses(second) == [middle, b.data_ptr(), out.data_ptr()] * 2
        assert (out.shape, out.dtype) == ((64, 64), torch.float16)
        for launch, model in zip((first, second), fake.launches, strict=False):
            assert (launch.grid, launch.stream, launch.ptx) == (model.grid, model.stream, model.ptx)
            same = [mine == theirs for mine, theirs in zip(launch.values, model.values, strict=True)]
            assert all(each for place, each in enumerate(same) if place not in (0, 1, 2, 3, 8, 13))


def test_whatever_a_plan_may_depend_on_runs_the_function_again(fake):
    setting = [0]
    function, runs = counted(chain, lambda: setting[0])
    a, b = matrix(), matrix()
    for _ in range(4):
        function(a, b, 3.0)
    function(matrix(72), b, 3.0), function(a, b, 4.0), function(a, b, scale=3.0)
    with torch.no_grad():
        function(a, b, 3.0)
    with torch.autograd.forward_ad.dual_level():
        function(a, b, 3.0)
    setting[0] = 1
    function(a, b, 3.0)
    assert len(runs) == 3 + 6


def test_inputs_that_overlapped_are_replayed_only_while_they_lie_so(fake):
    function, runs = counted(chain)
    whole = matrix(72)
    a, b = (each.as_subclass(OnGpu) for each in (whole[:64], whole[8:]))
    for _ in range(4):
        function(a, b)
    function(a, other := matrix())
    assert len(runs) == 4 and addresses(fake.launches[-1])[1] == other.data_ptr()


def writes_its_input(a, b):
    product[1](b, out := empty(a, (64, 64), "float16"), a, 1.0)
    return out


def copies_with_torch(a, b):
    return chain(a.clone().as_subclass(OnGpu), b)


def returns_a_part(a, b):
    return chain(a, b)[8:]


def reuses_the_memory_of_a_copy(a, b):
    middle = chain(copy := a.clone().as_subclass(OnGpu), b)
    product[1](middle, b, out := allocated(copy), 1.0)  # as an allocator does once the copy is freed
    return out


@pytest.mark.parametrize("host", [writes_its_input, copies_with_torch, returns_a_part, reuses_the_memory_of_a_copy])
def test_a_function_that_does_more_than_launch_is_never_replayed(fake, host):
    function, runs = counted(host)
    for _ in range(5):
        function(matrix(), matrix())
    assert len(runs) == 5


def test_a_result_keeps_its_strides(fake):
    function, runs = counted(lambda a, b: chain(a, b).mT)
    assert {function(matrix(72), matrix()).stride() for _ in range(5)} == {(1, 64)} and len(runs) == 3


def test_a_recording_holds_no_more_memory_than_a_replay_would(fake, monkeypatch):
    def host(a, b):
        scratch = weakref.ref(chain(a, b))
        held.append(scratch() is not None)
        return chain(a, b)

    monkeypatch.setattr(replay, "_MOST_SCRATCH", 1000)
    (function, runs), held = counted(host), []
    for _ in range(5):
        function(matrix(), matrix())
    assert len(runs) == 5 and not any(held)


def test_the_signature_is_the_functions():
    assert inspect.signature(inspect.unwrap(replayed(chain))) == inspect.signature(chain)


def experts(normal):
    w1, w2 = (normal(4, *shape).to(torch.float8_e4m3fn) for shape in [(256, 256), (256, 128)])
    scales = {"w1_scale": normal(4, 2, 2).float(), "w2_scale": normal(4, 2, 1).float(), "block_shape": [128, 128]}
    return ops.fused_experts, (normal(9, 256), w1, w2, *normal(9, 4).float().topk(2)), scales


def experts_with_sliced_routes(normal):
    weights, ids = (each[:, :2] for each in normal(9, 4).float().sort())
    return ops.fused_experts, (normal(9, 256), normal(4, 256, 256), normal(4, 256, 128), weights, ids), {}


def gradients_of(function, *inputs):
    def step():
        results = pytree.tree_leaves(function(*inputs))
        return torch.cat([each.flatten() for each in (*results, *torch.autograd.grad(results, inputs, results))])

    for each in inputs:
        each.requires_grad_()
    return step, (), {}


def training_experts(normal, **options):
    ids, w2 = normal(9, 4).topk(2).indices, normal(4, 128, 256).mT
    layer = functools.partial(ops.fused_experts, topk_ids=ids, **options)
    return gradients_of(layer, normal(9, 256), normal(4, 256, 256), w2, normal(9, 2))


def training_fp8_experts(normal):
    return training_experts(normal, use_fp8=True)


def training_some_experts_with_biases(normal):
    ids, places = normal(9, 8).topk(2).indices, torch.tensor([0, -1, 1, -1, 2, -1, 3, -1], device="cuda").int()

    def layer(x, w1, w2, weights, w1_bias, w2_bias):
        options = {"expert_map": places, "global_num_experts": 8, "w1_bias": w1_bias, "w2_bias": w2_bias}
        return ops.fused_experts(x, w1, w2, weights, ids, **options)

    weights = normal(4, 256, 256), normal(4, 256, 128)
    return gradients_of(layer, normal(9, 256), *weights, normal(9, 2), normal(4, 256), normal(4, 256))


def training_through_frozen_experts(normal):
    function, (x, *others), scales = experts(normal)
    return gradients_of(lambda x: function(x, *others, **scales), x)


def training_packed_attention(normal):
    bounds = torch.tensor([0, 30, 30, 90], dtype=torch.int32, device="cuda")
    return gradients_of(
        lambda *qkv: ops.flash_attn_varlen_func(*qkv, bounds, bounds, 60, 60, causal=True), *normal(3, 90, 2, 64)
    )


def training_attention(normal):
    def attend(q, k, v, sinks):
        return ops.flash_attn_func(q, k, v, causal=True, learnable_sink=sinks)

    return gradients_of(attend, normal(2, 70, 4, 64), normal(2, 70, 2, 64), normal(2, 70, 2, 64), normal(4))


def linear(normal):
    return (
        ops.quantised_linear,
        (normal(3, 2048), (normal(128, 2048) * 9).to(torch.int8), normal(128, 1)),
        {"weight_format": "int8"},
    )


def decoding(normal):
    lengths = torch.randint(1, 2000, (2,), dtype=torch.int32, device="cuda")
    return ops.flash_attn_with_kvcache, (normal(2, 1, 4, 64), *normal(2, 2, 2000, 2, 64)), {"cache_seqlens": lengths}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call",
    [
        experts, experts_with_sliced_routes, training_experts, training_fp8_experts, training_some_experts_with_biases,
        training_through_frozen_experts, training_attention, training_packed_attention, linear, decoding,
    ],
)  # fmt: skip
def test_the_library_gives_the_same_bits_when_replayed(call):
    calls = [call(lambda *shape: torch.randn(shape, dtype=torch.bfloat16, device="cuda")) for _ in range(2)]
    first = [function(*args, **kwargs) for function, args, kwargs in calls]
    for stream in torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.current_stream():
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for (function, args, kwargs), expected in zip(calls, first, strict=True):
                assert torch.equal(function(*args, **kwargs), expected)
