"""To torch, a launch is an in-place op with no derivative, whichever way it is made."""

import contextlib

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw


@tw.kernel(warps=1)
def double(x, out, BLOCK: tw.Const = 32):
    tw.store(out, (0,), tw.load(x, (0,), (BLOCK,)) * 2)


def ones(**options):
    return torch.ones(32, **options)


@pytest.fixture(params=["simulator", "fast path", "fast path by public API", "tuned", "loaded"])
def launch(request, monkeypatch, tmp_path):
    """Launches `double`, which has been launched before."""
    if request.param == "simulator":
        with tw.simulate():
            yield double[1]
        return
    _, on_gpu = map(request.getfixturevalue, ("fake", "on_gpu"))
    kernel = tw.kernel(double.__wrapped__, warps=1)
    if request.param == "tuned":
        kernel = tw.autotune([{"BLOCK": 32}], progress=False)(kernel)
    elif request.param == "loaded":
        kernel.compile(ones(), ones()).save(tmp_path / "double.twk")
        kernel = tw.Built.load(tmp_path / "double.twk")
    with monkeypatch.context() as patch:
        if request.param == "fast path by public API":
            patch.delattr(torch._C._dynamo.guards, "TensorGuards")
        kernel[1](on_gpu(ones()), on_gpu(ones()))
    yield lambda x, out: kernel[1](on_gpu(x), on_gpu(out))


@pytest.fixture
def captured(monkeypatch):
    """The launches that are handed to a tracer, which could not take the stand-ins for a GPU's tensors."""
    launches = []
    monkeypatch.setattr("tilewright.integrations.torch.capture.launch", lambda *launch: launches.append(launch))
    return launches


def test_autograds_rules(launch, captured):
    x, whole = ones(), torch.ones(64)
    launch(x, whole[32:])
    assert (x._version, whole._version) == (0, 1)

    weight, saved = ones(requires_grad=True), ones()
    loss = (weight * saved).sum()
    launch(x, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    with torch.no_grad():
        launch(x, weight)
    assert weight._version == 1 and weight.is_leaf
    with pytest.raises(RuntimeError, match="argument 'out' is a leaf that requires grad"):
        launch(x, weight)
    with pytest.raises(RuntimeError, match=r"cannot write argument 'out'.*view of a leaf"):
        launch(x, weight[:])
    with pytest.raises(RuntimeError, match=r"cannot write argument 'out'.*returns multiple views"):
        launch(x, (torch.ones(2, 32, requires_grad=True) * 2).unbind()[0])

    with torch.inference_mode():
        launch(x, inferred := ones())
    with pytest.raises(RuntimeError, match="argument 'out' is an inference tensor"):
        launch(x, inferred)
    launch(inferred, ones())

    with forward_ad.dual_level():
        launch(x, ones())
        with pytest.raises(RuntimeError, match="argument 'x' has a forward-mode gradient"):
            launch(forward_ad.make_dual(ones(), ones()), ones())

    for source, out in (x, weight * 2), (weight, ones()):
        launch(source, out)
        with pytest.raises(RuntimeError, match=r"double wrote argument 'out' while .* requires grad, and has no grad"):
            (weight + out).sum().backward()

    launch(weight.detach(), out := ones())
    assert not out.requires_grad

    for pre_dispatch in False, True:
        make_fx(lambda: launch(x, out), pre_dispatch=pre_dispatch)()
    assert len(captured) == 2
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace is tracing"), pytest.warns(Warning):
        torch.jit.trace(lambda given: launch(x, out) or given, ones())


def test_a_fast_path_written_under_a_harmless_mode_still_sees_a_tracer(fake, on_gpu, captured):
    kernel, x, out = tw.kernel(double.__wrapped__, warps=1), on_gpu(ones()), on_gpu(ones())
    with FlopCounterMode(display=False):
        kernel[1](x, out)
    make_fx(lambda: kernel[1](x, out))()
    assert len(fake.launches) == len(captured) == 1


def test_a_function_gives_a_kernel_its_gradient():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            double[1](x, x)
            context.mark_dirty(x)
            return x

        @staticmethod
        def backward(context, gradient):
            double[1](gradient, out := torch.empty(32))
            return out

    x = ones(requires_grad=True)
    with tw.simulate():
        (Double.apply(x * 3) * torch.arange(32.0)).sum().backward()
    torch.testing.assert_close(x.grad, 6 * torch.arange(32.0))


def test_atomics_and_second_names_count_as_writes():
    @tw.kernel(warps=1)
    def accumulate(x, total):
        tw.atomic_add(total, (0,), tw.load(x, (0,), (32,)))

    x, total = ones(), ones()
    with tw.simulate():
        accumulate[0](x, total)
        accumulate[1](x, total)
        assert (x._version, total._version) == (0, 1)
        double[1](x, other := x.data)  # the same memory, with a counter of its own
    assert (x._version, other._version) == (1, 1)


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def doubled(x):
    double[1](x, out := np.zeros(32, np.float32))
    return out


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: doubled(torch.Tensor._make_subclass(Wrapper, ones())), "has no plain storage .it is a Wrapper"),
        (lambda: doubled(ones().to_sparse()), "has layout torch.sparse_coo"),
        (lambda: doubled(torch.ones(2, 2).to_sparse_csr()), "has layout torch.sparse_csr"),
        (lambda: doubled(torch.nested.nested_tensor([ones()])), "is a nested tensor"),
        (lambda: doubled(ones(dtype=torch.complex64).conj()), "has dtype complex64"),
        (lambda: torch.vmap(doubled)(torch.ones(2, 32)), "is traced by a torch.func transform"),
        (lambda: torch.func.grad(doubled)(ones()), "is traced by a torch.func transform"),
        (lambda: torch.func.functionalize(doubled)(ones()), "is traced by a torch.func transform"),
        (lambda: torch.fx.symbolic_trace(doubled), "is a Proxy, and torch.fx cannot trace"),
        (
            lambda: doubled(torch._subclasses.FakeTensorMode().from_tensor(ones())),
            "has no plain storage .it is a FakeTensor",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tensor_with_no_plain_storage_is_named(call, message):
    with tw.simulate(), pytest.raises(TypeError, match=f"argument 'x' {message}"):
        call()


@pytest.mark.parametrize("mode", [contextlib.nullcontext(), torch.device("cpu")], ids=["plain", "default device"])
def test_a_parameter_is_a_plain_tensor(mode):
    with tw.simulate(), mode:
        np.testing.assert_array_equal(doubled(torch.nn.Parameter(ones())), np.full(32, 2))
