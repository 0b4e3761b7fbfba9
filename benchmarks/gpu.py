"""Checks the CUDA kernels, and times them beside stock PyTorch in both of its modes.

    python -m benchmarks.gpu [WORD ...]

Not named cuda.py: torch imports a package of that name, which such a file could hide.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks import gpu_timing as timing
from benchmarks.gpu_workloads import Inputs, Workload, workloads
from benchmarks.timing import deterministic


@dataclass
class Result:
    name: str
    tags: set[str]
    ours: float  # µs
    stock: float  # how many times as long stock PyTorch takes
    deterministic: float  # and the same in that mode
    of_a_copy: float  # bandwidth


@dataclass
class Target:
    text: str
    tag: str
    figure: Callable[[Result], float]
    least: float
    is_mean: bool = False


# "Level" leaves a twentieth for noise.
TARGETS = [
    Target("moves: 85% of a copy's bandwidth", "move", lambda r: r.of_a_copy, 0.85),
    Target("cache writes: 2 µs (2 µs / ours)", "step", lambda r: 2 / r.ours, 1),
    Target("cache writes: level with index_copy_", "cache", lambda r: r.stock, 0.95),
    Target("sums with a Groups: 1.5x atomics", "groups", lambda r: r.stock, 1.5),
    Target("wide sums: level with atomics", "wide", lambda r: r.stock, 0.95),
    Target("integer sums, min, max: level", "unordered", lambda r: r.stock, 0.95),
    Target("sums: 4x deterministic, as a mean", "sum", lambda r: r.deterministic, 4, is_mean=True),
    Target("sums: none slower than deterministic", "sum", lambda r: r.deterministic, 1),
]


def verdict(target: Target, results: Sequence[Result]) -> str:
    figures = {r.name: target.figure(r) for r in results if target.tag in r.tags}
    if not figures:
        return "not run"
    if target.is_mean:
        mean = statistics.geometric_mean(figures.values())
        return f"{'met' if mean >= target.least else 'MISSED'}, at {mean:.2f}"
    missed = [f"{name} ({figure:.2f})" for name, figure in figures.items() if figure < target.least]
    return f"MISSED by {'; '.join(missed)}" if missed else f"met, at {min(figures.values()):.2f}"


def measure(work: Workload, device: torch.device, bandwidth: float) -> Result:
    timing.check(work)
    ours = timing.our_microseconds(work, device)
    stock = timing.stock_microseconds(work, device, replayed="cache" in work.tags)
    with deterministic():  # whose writes may wait, so they are never in a graph
        ordered = timing.stock_microseconds(work, device)
    share = work.bytes_moved / ours / bandwidth
    return Result(work.name, work.tags, ours, stock / ours, ordered / ours, share)


def row(name: str, *cells: str) -> None:
    print(f"{name:<34}", *(f"{cell:>16}" for cell in cells), flush=True)


def parse(description: str, arguments: Sequence[str] | None) -> tuple[Inputs, list[str]]:
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="run only workloads with such a name or tag")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    options = parser.parse_args(arguments)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    torch.manual_seed(0)
    name = torch.cuda.get_device_name() if options.device.type == "cuda" else options.device
    print(f"{name}, torch {torch.__version__}")
    return Inputs(options.device, options.shrink), options.words


def main(arguments: Sequence[str] | None = None) -> None:
    make, words = parse(__doc__, arguments)
    source = make.values(2**26)
    copy = partial(torch.empty_like(source).copy_, source)
    bandwidth = 2 * source.nbytes / timing.microseconds(copy, make.device)
    print(f"A plain copy moves {bandwidth / 1000:.0f} GB/s.\n")

    row("", "ours, µs", "vs stock", "vs deterministic", "of a copy")
    results = []
    for work in workloads(make, words):
        result = measure(work, make.device, bandwidth)
        results.append(result)
        share = f"{result.of_a_copy:.0%}" if work.bytes_moved else ""
        speedups = f"{result.stock:.2f}x", f"{result.deterministic:.2f}x"
        row(work.name, f"{result.ours:.1f}", *speedups, share)
        kernels = timing.kernel_microseconds(partial(work.ours, *work.our_arguments), make.device)
        print("   ", ", ".join(f"{name} {time:.1f}" for name, time in kernels.items()))

    print("\nTargets, for an H100")
    for target in TARGETS:
        print(f"{target.text:<40}{verdict(target, results)}")


if __name__ == "__main__":
    main()
