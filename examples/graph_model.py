"""Trains a graph model in plain PyTorch, as it is and under `torch_inplace.enable()`.

    python examples/graph_model.py

The model finds the communities of a random graph. Nothing in it knows of torch_inplace.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import time
from collections.abc import Callable

# Huge pages spare stock PyTorch most page faults, which makes the race fair.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import torch
from torch import Tensor, nn

import torch_inplace as ti

COMMUNITIES, WIDTH, DEGREE, RUNS = 8, 64, 20, 4
Graph = tuple[Tensor, Tensor, Tensor]  # features, edges and each node's community


class GraphNetwork(nn.Module):
    """In each layer, a node adds the mean of its neighbours to itself."""

    def __init__(self) -> None:
        super().__init__()
        self.own = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.others = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.classify = nn.Linear(WIDTH, COMMUNITIES)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges
        degrees = x.new_zeros(len(x)).index_add(0, target, x.new_ones(len(target))).clamp_min(1)
        for own, other in zip(self.own, self.others, strict=True):
            sums = torch.zeros_like(x).scatter_add(
                0, target[:, None].expand(-1, WIDTH), other(x)[source]
            )
            x = (own(x) + sums / degrees[:, None]).relu()
        return self.classify(x)


def random_graph(nodes: int, device: torch.device) -> Graph:
    """Most edges stay within a community, and a few nodes have many."""
    torch.manual_seed(0)
    community = torch.arange(nodes) % COMMUNITIES
    source, target = (torch.rand(2, DEGREE * nodes) ** 2 * nodes).long()
    stays = torch.rand(len(source)) < 0.7
    source = torch.where(stays, source - community[source] + community[target], source)
    features = torch.randn(nodes, WIDTH) + 0.15 * torch.randn(COMMUNITIES, WIDTH)[community]
    return features.to(device), torch.stack([source, target]).to(device), community.to(device)


def trainer(graph: Graph, compiled: bool) -> tuple[nn.Module, Callable[[], float]]:
    """A new model, which always starts alike, and one step that returns its accuracy."""
    torch.manual_seed(0)
    features, edges, community = graph
    model = GraphNetwork().to(features.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    forward = torch.compile(model) if compiled else model

    def step() -> float:
        optimizer.zero_grad()
        scores = forward(features, edges)
        nn.functional.cross_entropy(scores, community).backward()
        optimizer.step()
        return (scores.argmax(1) == community).sum().item() / len(community)

    return model, step


def peak_megabytes(step: Callable[[], float], device: torch.device) -> float:
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(changes)) / 1e6


def measure(name: str, graph: Graph, compiled: bool, steps: int) -> str:
    print(f"{name:<26}", end="", flush=True)
    times, results = [], set()
    for _ in range(RUNS):
        model, step = trainer(graph, compiled)
        for _ in range(steps):
            start = time.perf_counter()
            accuracy = step()
            times.append(time.perf_counter() - start)
        results.add(tuple(nn.utils.parameters_to_vector(model.parameters()).tolist()))
        print(f" {accuracy:.1%}", end="", flush=True)
    model.zero_grad()
    peak = peak_megabytes(step, graph[0].device)
    print()
    return f"{name:<26}{statistics.median(times) * 1e3:7.1f} ms{peak:10.0f} MB{len(results):12}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a small graph, in eager mode alone")
    parser.add_argument(
        "--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu"
    )
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler announces every start.
    nodes, steps = (1000, 3) if options.small else (20_000, 10)
    graph = random_graph(nodes, options.device)
    ways = {"stock PyTorch": contextlib.nullcontext, "ti.enable()": ti.enable}

    print(f"{nodes:,} nodes and {DEGREE * nodes:,} edges, on {options.device}.")
    print(f"The accuracy after {steps} steps, in each of {RUNS} runs from the same seed:\n")
    rows = []
    for compiled, (name, around) in itertools.product(
        [False, True][: 2 - options.small], ways.items()
    ):
        with around():
            rows.append(measure(name + ", compiled" * compiled, graph, compiled, steps))
    print(f"\n{'':<26}{'A step':>10}{'Peak':>13}{'Results':>12}", *rows, sep="\n")
    print(f"\nResults counts the different models that {RUNS} runs ended with.")

    for name, around in ways.items():
        with around(), ti.audit() as report:
            _, step = trainer(graph, compiled=False)
            step(), step()
        print(f"\nti.audit() of {name}")
        for kind in ("runs", "threads"):
            found = [
                f"{each.operator}, for {os.path.basename(each.place)}. Cure: {each.cure}"
                for each in report.findings
                if each.varies_with == kind
            ]
            for line in found or ["nothing that it tried"]:
                print(f"  varies with {kind + ':':<9}{line}")
    print("\nAn operator of the backward pass is listed for the forward line that it came from.")


if __name__ == "__main__":
    main()
