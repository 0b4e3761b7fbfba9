"""The segment functions on graphs, beside the best that stock PyTorch can do."""

import itertools
import statistics
import warnings

import torch

from benchmarks.allocations import allocations
from benchmarks.segments_work import SHAPES, WORK, Contest, Graph
from benchmarks.timing import print_header, print_row, race

EDGES = (10_000, 200_000, 2_000_000)
WIDTHS = (1, 4, 16, 64, 256)
# Beyond this, stock's tensors of messages would not fit in memory.
_MOST_ELEMENTS = 128_000_000


def _ratio(contest: Contest) -> float:
    ours = contest.ours()
    for name, rival in contest.rivals.items():
        contest.check(ours, name, rival())
    calls = {f"rival: {name}": rival for name, rival in contest.rivals.items()}
    times = race({"ours": contest.ours, **calls}, rounds=5)
    return min(times[name] for name in calls) / times["ours"]


def _show_memory() -> None:
    contest = WORK["weighted sum, two Groups"].make(Graph("uniform", 200_000), 64)
    results = sum(result.nbytes for result in contest.ours())
    print_header("Weighted sum, 200,000 edges, 64 wide", "Peak memory over the results' size")
    for name, call in {"ours": contest.ours, **contest.rivals}.items():
        print_row([name, f"{allocations(call).peak / results:.2f}"])


def run(only: str, scale: float, width: int | None) -> None:
    warnings.filterwarnings("ignore", "Sparse CSR")
    widths = [width] if width else WIDTHS
    graphs = {
        (shape, edges): Graph(shape, int(edges * scale))
        for shape, edges in itertools.product(SHAPES, EDGES)
    }
    for name, work in WORK.items():
        if only not in name:
            continue
        print_header(f"{name}, against {work.against}", *(f"{each} wide" for each in widths))
        found = []
        for (shape, _), graph in graphs.items():
            torch.manual_seed(0)
            fitting = [each for each in widths if each * graph.edges <= _MOST_ELEMENTS]
            ratios = [_ratio(work.make(graph, each)) for each in fitting]
            found += ratios
            print_row([f"{shape}, {graph.edges:,} edges", *(f"{ratio:.2f}x" for ratio in ratios)])
        mean = statistics.geometric_mean(found)
        print(f"\nMean {mean:.2f}x, for a target of {work.target:.2f}x; lowest {min(found):.2f}x")
    if not only:
        _show_memory()
