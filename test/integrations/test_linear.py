"""`FP8Linear` against `torch.nn.Linear` in float64."""

import pytest
import torch
from torch_checks import Recorder, compiled, compiling

from tilewright.integrations.torch import FP8Linear
from tilewright.integrations.torch.casting import cast

# Rounding to three bits of mantissa leaves a relative error of about 2.6% in each of a product's two operands.
TOLERANCE = 0.05


def results(layer, x, grad, forward=None):
    x = x.detach().requires_grad_()
    out = (layer if forward is None else forward)(x)
    return out, *torch.autograd.grad(out, (x, *layer.parameters()), grad.to(out.dtype))


def check(layer, shape, device, dtype=torch.float32, forward=None):
    x = torch.randn(*shape, layer.in_features, device=device, dtype=dtype)
    grad = torch.randn(*shape, layer.out_features, device=device) * 1e-12  # far below what FP8 holds unscaled
    exact = torch.nn.Linear(layer.in_features, layer.out_features, layer.bias is not None, device, torch.float64)
    exact.load_state_dict(layer.state_dict())
    ours = results(layer, x, grad, forward)
    for actual, expected in zip(ours, results(exact, x.double(), grad), strict=True):
        assert actual.shape == expected.shape
        assert (actual - expected).norm() <= TOLERANCE * expected.norm()
    return ours


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(2, 5, 13), (0,)], ids=str)
def test_results_and_gradients(shape, device):
    check(FP8Linear(136, 132, device=device), shape, device)


def test_a_single_vector(device):
    layer, x = FP8Linear(136, 132, device=device), torch.randn(2, 136, device=device)
    with torch.no_grad():
        assert torch.equal(layer(x[0]), layer(x)[0])


@pytest.mark.parametrize("squares", [False, True])
def test_each_block_has_a_scale_of_its_own(squares, device):
    sizes = 10.0 ** torch.tensor([[0, -9], [9, 4]]).repeat_interleave(128, 0).repeat_interleave(128, 1)[:150, :136]
    x = (torch.randn(150, 136) * sizes).to(device)
    for (data, scales), expected in zip(cast(x, rows=True, columns=True, squares=squares), (x, x.T), strict=True):
        assert not data[:, expected.shape[1] :].float().any()
        data = data[:, : expected.shape[1]]
        steps = scales.repeat_interleave(128 if squares else 1, 0).repeat_interleave(128, 1)[
            : len(data), : data.shape[1]
        ]
        assert (
            (data.float() * steps - expected).abs() <= torch.maximum(expected.abs() / 16, steps / 1024) * 1.001
        ).all()
        assert data.float().abs().amax(None if squares else 1).min() == 448


def test_compiled_under_autocast(device):
    layer = FP8Linear(136, 24, device=device)
    fast = compiled(layer, device)
    for shape in (2, 8), (3, 9):
        with torch.autocast(device, torch.bfloat16), compiling(shape == (2, 8)):
            out, *gradients = check(layer, shape, device, forward=fast)
        assert out.dtype == torch.bfloat16 and {each.dtype for each in gradients} == {torch.float32}


def test_only_the_products_that_are_needed_run(device):
    layer, x = FP8Linear(136, 132, bias=False, device=device), torch.randn(4, 136, device=device)

    def products():
        with Recorder() as recorder:
            if (out := layer(x)).requires_grad:
                out.backward(torch.ones_like(out))
        return [tuple(args[2].shape) for op, args, _ in recorder.calls if op._opname == "fp8_gemm_nt"]

    assert products() == [(4, 132), (132, 136)]
    layer.requires_grad_(False)
    assert products() == [(4, 132)]
    x.requires_grad_()
    assert products() == [(4, 132), (4, 136)]


def test_an_overflow_reaches_the_gradients_for_a_loss_scaler_to_see(device):
    layer = FP8Linear(136, 132, device=device)
    for fault in torch.inf, torch.nan:
        grad = torch.ones(4, 132, device=device)
        grad[1, 2] = fault
        assert not any(each.isfinite().all() for each in results(layer, torch.randn(4, 136, device=device), grad)[1:])


def train(model, step, device, steps, rate):
    x = torch.randn(24, 136, device=device)
    target = x @ torch.randn(136, 132, device=device) / 12
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=rate), []
    for _ in range(steps):
        optimiser.zero_grad()
        (loss := (step(x) - target).square().mean()).backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def test_the_loss_falls(device):
    layer = FP8Linear(136, 132, device=device)
    losses = train(layer, layer, device, 4, rate=6)
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0] / 10


@pytest.mark.gpu
def test_a_network_trains_in_cuda_graphs_as_it_does_in_float():
    final = []
    for kind in FP8Linear, torch.nn.Linear:
        torch.manual_seed(0)
        model = torch.nn.Sequential(kind(136, 300), torch.nn.ReLU(inplace=True), kind(300, 132)).cuda()
        fast = torch.compile(model, fullgraph=True, mode="reduce-overhead") if kind is FP8Linear else model
        with torch._inductor.config.patch({"triton.cudagraph_or_error": True}):
            final.append(train(model, fast, "cuda", 30, rate=2))
    (first, *_, last), (*_, reference) = final
    assert last < first / 10 and last < reference + 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_large_layer(dtype):
    check(FP8Linear(2000, 3001, device="cuda", dtype=dtype), (3, 1367), "cuda", dtype)


def test_faulty_inputs():
    with pytest.raises(ValueError, match=r"the input has shape \(4, 9\); pass one of shape \[\.\.\., 8\]"):
        FP8Linear(8, 8)(torch.zeros(4, 9))
    with pytest.raises(TypeError, match=r"the weight has dtype torch\.float64; convert it"):
        FP8Linear(8, 8).double()(torch.zeros(4, 8))
