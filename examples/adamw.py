"""A whole step of AdamW in one launch. Runs on a GPU if torch has one, or else in the simulator."""

import contextlib

import torch

import tilewright as tw

BLOCK = 2048


@tw.kernel
def update(chunks, params, grads, means, variances, rate, weights, eps, decay, corrections):
    """Each block updates one chunk, which `chunks` gives as the number of a tensor and a start in it."""
    index, start = chunks[tw.block_id(0), 0], tw.multiple_of(chunks[tw.block_id(0), 1], BLOCK)
    tensors = [each[index] for each in (params, grads, means, variances)]
    param, grad, mean, variance = (tw.load(each, (start,), (BLOCK,)).to(tw.float32) for each in tensors)
    mean += (grad - mean) * weights[0]
    variance += (grad * grad - variance) * weights[1]
    param = param * (1 - rate * decay) - rate * corrections[0] * mean / (tw.sqrt(variance) * corrections[1] + eps)
    tw.store(tensors[0], (start,), param.to(params.dtype))
    tw.store(tensors[2], (start,), mean)
    tw.store(tensors[3], (start,), variance)


class AdamW:
    """For parameters of one dtype. The moments are float32."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2):
        self.params, self.grads, self.steps = tw.TensorList(params), None, 0
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        tensors = self.params.tensors
        self.moments = [tw.TensorList(torch.zeros_like(p, dtype=torch.float32) for p in tensors) for _ in range(2)]
        chunks = [(index, start) for index, p in enumerate(tensors) for start in range(0, p.numel(), BLOCK)]
        self.chunks = torch.tensor(chunks, device=tensors[0].device)

    @torch.no_grad()
    def step(self):
        grads = [p.grad for p in self.params.tensors]
        if self.grads is None or any(new is not old for new, old in zip(grads, self.grads.tensors, strict=True)):
            self.grads = tw.TensorList(grads)  # zero_grad(set_to_none=False) keeps the tensors, and saves this
        self.steps += 1
        first, second = (1 - beta**self.steps for beta in self.betas)
        weights = tuple(1 - beta for beta in self.betas)
        settings = self.lr, weights, self.eps, self.weight_decay, (1 / first, second**-0.5)
        update[len(self.chunks)](self.chunks, self.params, self.grads, *self.moments, *settings)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ours = [torch.randn(shape, device=device, requires_grad=True) for shape in [(64, 100), (100,), (), (3, 5, 7)]]
    theirs = [p.detach().clone().requires_grad_() for p in ours]
    optimisers = AdamW(ours, lr=0.1), torch.optim.AdamW(theirs, lr=0.1)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        for _ in range(3):
            for p, q in zip(ours, theirs, strict=True):
                p.grad = q.grad = torch.randn_like(p)
            for optimiser in optimisers:
                optimiser.step()
    torch.testing.assert_close(ours, theirs)
    print(f"AdamW agrees with torch on {device}")
