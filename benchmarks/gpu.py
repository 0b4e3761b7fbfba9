"""Times the CUDA kernels beside stock PyTorch, with and without deterministic algorithms.

    python benchmarks/gpu.py [cache] [moves] [sums]

Not named cuda.py: torch imports a package of that name, which such a file would hide.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

import torch_inplace as ti

DEVICE = "cuda"
Work = Callable[[], object]


@dataclass
class Workload:
    name: str
    ours: Work
    stock: Work
    bytes_moved: int = 0  # read plus written


def microseconds(work: Work, calls: int = 5) -> float:
    """The median time of a call, over batches that keep the GPU's queue full."""
    work()
    samples: list[float] = []
    while len(samples) < 3 or (len(samples) < 15 and sum(samples) * calls < 1e6):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            work()
        end.record()
        end.synchronize()
        samples.append(1000 * start.elapsed_time(end) / calls)
    return statistics.median(samples)


def replayed_microseconds(work: Work, calls: int = 200) -> float:
    """The time of a call as one of many in a graph, as it is in a decoding step."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            work()
    return microseconds(graph.replay) / calls


def deterministic_microseconds(work: Work) -> float:
    torch.use_deterministic_algorithms(True)
    # That mode also fills each new tensor, which is no part of the kernels compared.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        return microseconds(work)
    finally:
        torch.use_deterministic_algorithms(False)


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def cache_writes() -> Iterator[Workload]:
    for batch in (1, 32):
        cache = random(batch, 8, 4096, 128, dtype=torch.bfloat16)
        key = random(batch, 8, 1, 128, dtype=torch.bfloat16)
        position = torch.tensor([1000], device=DEVICE)
        yield Workload(
            f"one position, batch {batch}",
            partial(ti.alias_inplace_update, cache, position, key, dim=2, mode="drop"),
            partial(cache.index_copy_, 2, position, key),
        )
    pages, keys = random(65536, 1024, dtype=torch.bfloat16), random(64, 1024, dtype=torch.bfloat16)
    slots = torch.randperm(len(pages), device=DEVICE)[: len(keys)]
    yield Workload(
        "64 slots of a paged cache",
        partial(ti.alias_inplace_update, pages, slots, keys, mode="drop"),
        partial(pages.index_copy_, 0, slots, keys),
    )


def moves() -> Iterator[Workload]:
    for rows, columns in ((2**20, 128), (2**16, 2048)):
        x, v = random(2 * rows, columns), random(rows, columns)
        i = torch.randperm(len(x), device=DEVICE)[:rows]
        yield Workload(
            f"update {rows} x {columns}",
            partial(ti.alias_inplace_update, x, i, v, mode="drop"),
            partial(x.index_copy_, 0, i, v),
            2 * v.nbytes,
        )
        yield Workload(
            f"read {rows} x {columns}",
            partial(ti.alias_inplace_read, x, i, mode="drop"),
            partial(x.index_select, 0, i),
            2 * v.nbytes,
        )
    t, e = random(2**16, 2048), random(2**16, 2048)
    for rank, form in enumerate(("scalar", "row", "element")):
        cond = random(*t.shape[:rank]) > 0
        yield Workload(
            f"select by {form}",
            partial(ti.select, cond, t, e),
            partial(torch.where, cond[:, None] if form == "row" else cond, t, e),
            (3 if form == "element" else 2) * t.nbytes + cond.nbytes,
        )


def sums() -> Iterator[Workload]:
    for rows, entries, columns, dtype, hot in (
        (100_000, 2**22, 1, torch.float32, False),
        (100_000, 2**20, 16, torch.float32, False),
        (100_000, 2**20, 128, torch.float32, False),
        (50_000, 2**15, 4096, torch.bfloat16, False),
        (100_000, 2**20, 1, torch.float32, True),
        (100_000, 2**20, 128, torch.float32, True),
    ):
        x, v = random(rows, columns, dtype=dtype), random(entries, columns, dtype=dtype)
        i = torch.randint(rows, (entries,), device=DEVICE)
        if hot:
            i.masked_fill_(random(entries) > 0, 7)
        yield Workload(
            f"{entries} x {columns} {str(dtype).removeprefix('torch.')}{', hot row' * hot}",
            partial(ti.alias_inplace_add, x, i, v, mode="drop"),
            partial(x.index_add_, 0, i, v),
        )


def row(name: str, *cells: object) -> None:
    print(f"{name:<34}", *(f"{cell:>16}" for cell in cells), flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def report_cache() -> None:
    row("Cache writes in a graph", "ours, µs", "stock, µs", "2 µs or less")
    for work in cache_writes():
        ours, stock = replayed_microseconds(work.ours), replayed_microseconds(work.stock)
        row(work.name, f"{ours:.2f}", f"{stock:.2f}", verdict(ours <= 2))


def speedups(work: Workload) -> tuple[float, float, float]:
    """Our time, and how many times longer stock PyTorch takes in each of its modes."""
    ours = microseconds(work.ours)
    return ours, microseconds(work.stock) / ours, deterministic_microseconds(work.stock) / ours


def report_moves() -> None:
    source = random(2**27)
    bandwidth = 2 * source.nbytes / microseconds(partial(torch.empty_like(source).copy_, source))
    row("Moves", "ours, µs", "vs stock", "vs deterministic", "of a copy", "85% of a copy")
    for work in moves():
        ours, stock, ordered = speedups(work)
        share = work.bytes_moved / ours / bandwidth
        cells = f"{ours:.0f}", f"{stock:.2f}x", f"{ordered:.2f}x", f"{share:.0%}"
        row(work.name, *cells, verdict(share >= 0.85))


def report_sums() -> None:
    row("Ordered sums", "ours, µs", "vs atomics", "vs deterministic", "2x deterministic")
    for work in sums():
        ours, stock, ordered = speedups(work)
        row(work.name, f"{ours:.0f}", f"{stock:.2f}x", f"{ordered:.2f}x", verdict(ordered >= 2))


def main() -> None:
    reports = {"cache": report_cache, "moves": report_moves, "sums": report_sums}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="*", metavar="|".join(reports))
    tables = parser.parse_args().tables or list(reports)
    if not reports.keys() >= set(tables):
        parser.error(f"choose among {', '.join(reports)}")
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Targets are for an H100.")
    for table in tables:
        print()
        reports[table]()


if __name__ == "__main__":
    main()
