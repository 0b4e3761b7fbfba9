"""Trains a graph network to tell which side each member of a karate club took when it split.

Only the two leaders are labelled. Messages are summed in the order of the edges, in both passes
and on any device, so two training runs end with the same bits.

The graph ships with NetworkX. It is from W. W. Zachary, "An Information Flow Model for Conflict
and Fission in Small Groups", Journal of Anthropological Research 33 (1977), 452-473.
"""

import argparse
import time
from collections.abc import Callable

import networkx
import torch
from torch import Tensor, nn

import torch_inplace as ti

LEADERS = [0, 33]
Propagate = Callable[[Tensor, Tensor, Tensor], Tensor]


def propagate(states: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
    messages = ti.gather_nd(states, edges[:, :1]) * weights
    return ti.scatter_nd(edges[:, 1:], messages, states.shape)


def stock_propagate(states: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
    messages = states.index_select(0, edges[:, 0]) * weights
    return torch.zeros_like(states).index_add_(0, edges[:, 1], messages)


def train(spread: Propagate, edges: Tensor, sides: Tensor, steps: int) -> tuple[Tensor, float]:
    """Each node's scores for the two sides, and the seconds that a step took."""
    torch.manual_seed(0)
    weights = edges[:, 0].bincount()[edges].prod(1, keepdim=True).rsqrt()
    features = torch.eye(len(sides), device=sides.device)
    layers = nn.ModuleList([nn.Linear(len(sides), 256), nn.Linear(256, 256), nn.Linear(256, 2)])
    optimizer = torch.optim.SGD(layers.to(sides.device).parameters(), lr=0.2, momentum=0.5)
    times = []
    for _ in range(steps):
        began, states = time.perf_counter(), features
        for layer in layers[:-1]:
            states = spread(layer(states), edges, weights).tanh()
        scores = layers[-1](states)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores[LEADERS], sides[LEADERS]).backward()
        optimizer.step()
        result = scores.detach().cpu()
        times.append(time.perf_counter() - began)
    return result, sorted(times)[steps // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="fewer steps")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    graph = networkx.karate_club_graph().to_directed()
    edges = torch.tensor([*graph.edges, *((node, node) for node in graph)], device=args.device)
    sides = torch.tensor([club == "Officer" for _, club in graph.nodes(data="club")]).long()
    task = edges, sides.to(args.device), 60 if args.small else 500

    (first, _), (second, seconds) = train(propagate, *task), train(propagate, *task)
    stock, stock_seconds = train(stock_propagate, *task)
    print(f"{(first.argmax(1) == sides).sum()} of {len(sides)} members placed on the right side")
    print(f"torch_inplace: {seconds * 1e3:.2f} ms a step")
    print(f"stock PyTorch: {stock_seconds * 1e3:.2f} ms a step")
    torch.testing.assert_close(first.view(torch.int32), second.view(torch.int32))
    torch.testing.assert_close(first, stock, rtol=1e-3, atol=1e-3)
    print("Two runs give the same bits, and the scores agree.")


if __name__ == "__main__":
    main()
