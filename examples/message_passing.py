"""A graph attention layer on the segment functions, beside the same layer in stock PyTorch.

The graph is checked and sorted once, not in each step, and no tensor ever holds a message for each
edge. Sums are taken in the order of the edges, in both passes, so two steps give the same bits.

The layer is that of P. Veličković et al., "Graph Attention Networks" (2018).
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

import torch_inplace as ti

HEADS, WIDTH = 4, 16


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(HEADS * WIDTH, HEADS * WIDTH)
        self.score = nn.Parameter(torch.randn(2, HEADS, WIDTH) / WIDTH**0.5)

    def prepare(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's values, and its scores as a source and as a target, by head."""
        values = self.project(x).view(-1, HEADS, WIDTH)
        return values, (values * self.score[0]).sum(-1), (values * self.score[1]).sum(-1)

    def forward(self, x: Tensor, sources: ti.Groups, targets: ti.Groups) -> Tensor:
        values, giving, taking = self.prepare(x)
        scores = ti.alias_inplace_read(giving, sources) + ti.alias_inplace_read(taking, targets)
        weights = ti.segment_softmax(leaky_relu(scores, 0.2), targets)
        return ti.segment_reduce(values, targets, source=sources, weights=weights)

    def stock(self, x: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        values, giving, taking = self.prepare(x)
        scores = leaky_relu(giving.index_select(0, sources) + taking.index_select(0, targets), 0.2)
        by_head, zeros = targets[:, None].expand_as(scores), torch.zeros_like(taking)
        largest = zeros.scatter_reduce(0, by_head, scores.detach(), "amax", include_self=False)
        terms = (scores - largest.index_select(0, targets)).exp()
        weights = terms / zeros.scatter_add(0, by_head, terms).index_select(0, targets)
        messages = values.index_select(0, sources) * weights[..., None]
        by_element = by_head[..., None].expand_as(messages)
        return torch.zeros_like(values).scatter_add_(0, by_element, messages)


def milliseconds(step: Callable[[], list[Tensor]]) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        step()[-1].cpu()  # which waits for a GPU
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def peak_megabytes(step: Callable[[], list[Tensor]]) -> float:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events)) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a graph of 500 nodes")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(0)
    nodes = 500 if args.small else 20_000
    # A few nodes have most of the edges, as in a citation graph.
    edges = torch.randperm(nodes)[(torch.rand(2, 16 * nodes) ** 3 * nodes).long()].to(args.device)
    groups = [ti.Groups(ends, nodes) for ends in edges]
    layer = Attention().to(args.device)
    x = torch.randn(nodes, HEADS * WIDTH, device=args.device, requires_grad=True)

    def step(result: Tensor) -> list[Tensor]:
        loss = result.square().sum() / nodes
        return [result.detach(), *torch.autograd.grad(loss, [x, *layer.parameters()])]

    ours, stock = lambda: step(layer(x, *groups)), lambda: step(layer.stock(x, *edges))
    print(f"Forward and backward, on {nodes:,} nodes and {edges.shape[1]:,} edges")
    for name, run in [("torch_inplace", ours), ("stock PyTorch", stock)]:
        print(f"{name}: {milliseconds(run):.1f} ms, with a peak of {peak_megabytes(run):.1f} MB")
    torch.testing.assert_close(ours(), ours(), rtol=0, atol=0)
    torch.testing.assert_close(ours(), stock(), rtol=1e-4, atol=1e-5)
    print("Two steps give the same bits, and the results and gradients agree.")


if __name__ == "__main__":
    main()
