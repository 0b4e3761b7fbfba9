"""Sends each token to its two best experts, and combines their answers.

An expert has a fixed number of slots. A token that finds them taken gets slot -1, which
`bounds="drop"` skips when writing and reads as zeros. So no shape depends on the routing, and no
mask is needed. The calls are otherwise PyTorch's own.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torch_inplace import functional

EXPERTS, CHOICES = 8, 2
Experts = Callable[[Tensor], Tensor]


def route(scores: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    """The weight and the slot of each [choice, token]. First choices are served first."""
    weights, experts = (part.T for part in scores.softmax(1).topk(CHOICES))
    queues = torch.nn.functional.one_hot(experts.flatten(), EXPERTS)
    places = (queues.cumsum(0) * queues).sum(1).view(experts.shape) - 1
    return weights, torch.where(places < capacity, experts * capacity + places, -1)


def mix(tokens: Tensor, weights: Tensor, slots: Tensor, experts: Experts, size: int) -> Tensor:
    inputs = tokens.new_zeros(size, tokens.shape[1])
    for choice in slots:
        functional.index_copy_(inputs, 0, choice, tokens, bounds="drop")
    answers = functional.embedding(slots, experts(inputs), bounds="drop")
    return (weights[..., None] * answers).sum(0)


def stock_mix(
    tokens: Tensor, weights: Tensor, slots: Tensor, experts: Experts, size: int
) -> Tensor:
    # The tokens over capacity go to a spare row, and their answers are masked.
    inputs = tokens.new_zeros(size + 1, tokens.shape[1])
    for choice in slots:
        inputs.index_copy_(0, choice % (size + 1), tokens)
    answers = torch.nn.functional.embedding(slots.clamp(min=0), experts(inputs[:-1]))
    return ((weights * (slots >= 0))[..., None] * answers).sum(0)


def apply_experts(up: Tensor, down: Tensor, inputs: Tensor) -> Tensor:
    return ((inputs.unflatten(0, (EXPERTS, -1)) @ up).relu() @ down).flatten(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="fewer tokens")
    count, width, hidden = 256 if parser.parse_args().small else 8192, 256, 64
    capacity = count * CHOICES // EXPERTS
    torch.manual_seed(0)
    shapes = (width, EXPERTS), (EXPERTS, width, hidden), (EXPERTS, hidden, width)
    router, up, down = (torch.randn(shape).div(16).requires_grad_() for shape in shapes)
    tokens, experts = (
        torch.randn(count, width, requires_grad=True),
        partial(apply_experts, up, down),
    )

    mixers, results = {"torch_inplace": mix, "stock PyTorch": stock_mix}, {}
    times: dict[str, list[float]] = {name: [] for name in mixers}
    for _ in range(9):
        for name, mixer in mixers.items():
            began = time.perf_counter()
            weights, slots = route(tokens @ router, capacity)
            mixed = mixer(tokens, weights, slots, experts, EXPERTS * capacity)
            gradients = torch.autograd.grad(mixed.square().sum(), [tokens, router, up, down])
            times[name].append(time.perf_counter() - began)
            results[name] = mixed, gradients
    print(f"{(slots < 0).sum():,} of {slots.numel():,} choices were over capacity")
    for name, each in times.items():
        print(f"{name}: {sorted(each)[4] * 1e3:.1f} ms, forward and backward")
    torch.testing.assert_close(*results.values(), rtol=1e-4, atol=1e-4)
    print("The results and the gradients agree.")


if __name__ == "__main__":
    main()
