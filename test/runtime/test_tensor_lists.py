"""Lists of tensors whose length is known only at run time."""

import contextlib
import runpy

import pytest
import torch

import tilewright as tw


@tw.kernel(warps=1)
def accumulate(sources, targets):
    for i in range(len(sources) + 1):
        tw.store(targets[i], (0,), tw.load(targets[i], (0,), (128,)) + tw.load(sources[i], (0,), (128,)))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with tw.simulate() if request.param == "cpu" else contextlib.nullcontext():
        yield request.param


def test_items_of_any_size_and_alignment_keep_to_their_own_memory(device):
    memory = torch.zeros(400, device=device)
    targets = [memory[201:208], memory[:0], memory[4:104].view(10, 10), memory[300], memory[105:190]]
    sources = [torch.arange(1.0, each.numel() + 1, device=device) for each in targets]
    lists = tw.TensorList(sources), tw.TensorList(targets)
    sources[0].data = sources[0] * 2
    accumulate[1](*lists)
    assert [each.flatten().tolist() for each in targets] == [each.tolist() for each in sources]
    assert memory.sum() == sum(each.sum() for each in sources)


def test_the_rules_of_a_launch_hold_for_each_item():
    memory, ones = torch.zeros(32), tw.TensorList([torch.ones(8)])
    with tw.simulate():
        with pytest.raises(ValueError, match=r"'targets.tensors' is written, and its items 0 and 2 share elements"):
            accumulate[1](ones, tw.TensorList([memory[:8], memory[16:], memory[7:9]]))
        with pytest.raises(ValueError, match=r"shares elements with argument 'sources.tensors'"):
            accumulate[1](tw.TensorList([memory[20:]]), tw.TensorList([memory[:8], memory[16:24]]))
        with pytest.raises(RuntimeError, match=r"'targets.tensors\[1\]' is a leaf that requires grad"):
            accumulate[1](ones, tw.TensorList([memory, torch.zeros(8, requires_grad=True)]))
        accumulate[1](tw.TensorList([memory[8:16].fill_(3)]), tw.TensorList([memory[:8], memory[16:]]))
        version = memory._version
        accumulate[1](both := tw.TensorList([memory[:8]]), both)
    assert memory[:9].tolist() == [6] * 8 + [3] and memory._version > version


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ([], "is given no tensor"),
        (torch.zeros(2, 2), "is given a Tensor; pass a list"),
        ([torch.zeros(2), None], "item 1 of a tw.TensorList is a NoneType"),
        ([torch.zeros(2), torch.zeros(2).half()], "make a list for each dtype and device"),
        ([torch.zeros(2, 3).T], "is not contiguous"),
    ],
)
def test_what_cannot_be_listed(tensors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tw.TensorList(tensors)


MISUSES = {
    "loop over range(len(xs))": lambda xs: list(xs),  # here
    "one integer scalar": lambda xs: xs[0, 1],  # here
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse(refusal, message):
    @tw.kernel
    def faulty(xs, misuse: tw.Const):
        misuse(xs)

    assert message in refusal(faulty, tw.TensorList([torch.zeros(2)]), MISUSES[message])


def test_the_adamw_example(device, pytestconfig):
    example = runpy.run_path(str(pytestconfig.rootpath / "examples" / "adamw.py"))
    torch.manual_seed(0)
    ours = [torch.randn(size, device=device, requires_grad=True) for size in (2500, 3)]
    theirs = [p.detach().clone().requires_grad_() for p in ours]
    optimisers = example["AdamW"](ours, lr=0.1), torch.optim.AdamW(theirs, lr=0.1)
    for _ in range(2):
        for p, q in zip(ours, theirs, strict=True):
            p.grad = q.grad = torch.randn_like(p)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)
