"""What the GPU benchmark times."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_inplace as ti

Function = Callable[..., Tensor]


@dataclass
class Workload:
    name: str
    tags: set[str]  # which decide its targets
    arguments: tuple[Any, ...]  # of every function, which may write the first
    ours: Function
    stock: Sequence[Function]  # the fastest counts
    bytes_moved: int = 0  # read plus written
    grouped: tuple[Any, ...] = ()  # our arguments, where they have a Groups for an index

    @property
    def our_arguments(self) -> tuple[Any, ...]:
        return self.grouped or self.arguments


@dataclass
class Inputs:
    device: torch.device
    shrink: int = 1  # divides the number of rows and of indices

    def count(self, full: int) -> int:
        return max(full // self.shrink, 2)

    def values(self, rows: int, *rest: int, dtype: torch.dtype = torch.float32) -> Tensor:
        shape = (self.count(rows), *rest)
        if dtype.is_floating_point:
            return torch.randn(shape, dtype=dtype, device=self.device)
        return torch.randint(-1000, 1000, shape, dtype=dtype, device=self.device)

    def index(self, count: int, rows: int, spread: str = "uniform") -> Tensor:
        count, rows = self.count(count), self.count(rows)
        if spread == "distinct":
            return torch.randperm(rows, device=self.device)[:count]
        if spread == "zipf":
            weights = 1 / torch.arange(1, rows + 1, device=self.device)
            ranks = torch.multinomial(weights, count, replacement=True)
            return torch.randperm(rows, device=self.device)[ranks]
        index = torch.randint(rows, (count,), device=self.device)
        if spread == "half":
            index.masked_fill_(torch.rand(count, device=self.device) < 0.5, 1)
        return index.sort().values if spread == "sorted" else index


def _expanded(index: Tensor, like: Tensor, dim: int = 0) -> Tensor:
    return index.view([-1 if axis == dim else 1 for axis in range(like.dim())]).expand_as(like)


def _update(name: str, tags: set[str], x: Tensor, i: Tensor, v: Tensor, dim: int = 0) -> Workload:
    ours = partial(ti.alias_inplace_update, dim=dim, mode="drop")
    return Workload(
        name, tags, (x, i, v), ours, [lambda x, i, v: x.index_copy_(dim, i, v)], 2 * v.nbytes
    )


def cache_writes(make: Inputs) -> Iterator[Workload]:
    for batch in (2, 32):
        cache = make.values(batch, 8, make.count(4096), 128, dtype=torch.bfloat16)
        key = make.values(batch, 8, 1, 128, dtype=torch.bfloat16)
        position = torch.ones(1, dtype=torch.int64, device=make.device)
        yield _update(f"one position, batch {batch}", {"cache", "step"}, cache, position, key, 2)
    pages = make.values(65_536, 1024, dtype=torch.bfloat16)
    for rows in (200, 1000, 2000, 6000):
        slots = make.index(rows, 65_536, "distinct")
        keys = make.values(rows, 1024, dtype=torch.bfloat16)
        # More rows take longer than a step's target even at a plain copy's bandwidth.
        tags = {"cache", "step"} if rows <= 1000 else {"cache"}
        yield _update(f"paged cache, {rows} rows", tags, pages, slots, keys)


def moves(make: Inputs) -> Iterator[Workload]:
    for rows, columns in ((2**19, 128), (2**15, 2048)):
        x, v = make.values(2 * rows, columns), make.values(rows, columns)
        i = make.index(rows, 2 * rows, "distinct")
        yield _update(f"update {rows} x {columns}", {"move"}, x, i, v)
        read = partial(ti.alias_inplace_read, mode="drop")
        stock = [lambda x, i: x.index_select(0, i)]
        yield Workload(f"read {rows} x {columns}", {"move"}, (x, i), read, stock, 2 * v.nbytes)
    t, e = make.values(2**15, 2048), make.values(2**15, 2048)
    for rank, form in enumerate(("scalar", "row", "element")):
        cond = torch.rand(t.shape[:rank], device=make.device) < 0.5
        moved = (3 if form == "element" else 2) * t.nbytes + cond.nbytes
        stock = [lambda c, t, e: torch.where(c[:, None] if c.dim() == 1 else c, t, e)]
        yield Workload(f"select by {form}", {"move"}, (cond, t, e), ti.select, stock, moved)
    x, i = make.values(2**24), make.index(2**20, 2**24, "distinct")
    yield _update("update single elements", set(), x, i, make.values(2**20))


def _sums(name: str, x: Tensor, i: Tensor, v: Tensor, dim: int = 0) -> Iterator[Workload]:
    stock = [
        lambda x, i, v: x.index_add_(dim, i, v),
        lambda x, i, v: x.scatter_add_(dim, _expanded(i, v, dim), v),
    ]
    tags = {"sum"}
    if not x.is_floating_point():
        tags.add("unordered")
    elif x.numel() // x.shape[dim] >= 32:
        tags.add("wide")
    ours = partial(ti.alias_inplace_add, dim=dim, mode="drop")
    plain = Workload(name, tags, (x, i, v), ours, stock)
    yield plain
    if x.is_floating_point():
        grouped = x, ti.Groups(i, x.shape[dim]), v
        yield replace(plain, name=f"{name}, Groups", tags={"sum", "groups"}, grouped=grouped)


def sums(make: Inputs) -> Iterator[Workload]:
    for name, rows, count, columns, dtype, spread in (
        ("embedding gradient", 50_000, 16_384, 1024, torch.bfloat16, "zipf"),
        ("expert combine, small", 256, 512, 2048, torch.bfloat16, "uniform"),
        ("expert combine, large", 16_384, 32_768, 2048, torch.bfloat16, "uniform"),
        ("graph add, small", 2700, 10_500, 64, torch.float32, "uniform"),
        ("graph add, large", 100_000, 500_000, 128, torch.float32, "uniform"),
        ("graph add, sorted", 100_000, 500_000, 128, torch.float32, "sorted"),
        ("graph add, narrow", 100_000, 2_000_000, 2, torch.float32, "uniform"),
        ("pooling into 100", 100, 200_000, 128, torch.float32, "sorted"),
        ("voxels", 128**3, 1_000_000, 4, torch.float32, "uniform"),
        ("histogram", 65_536, 4_000_000, 1, torch.float32, "uniform"),
        ("histogram, int64", 65_536, 4_000_000, 1, torch.int64, "uniform"),
        ("256 bins", 256, 4_000_000, 1, torch.float32, "uniform"),
        ("256 bins, int32", 256, 4_000_000, 1, torch.int32, "uniform"),
        ("graph add, int32", 100_000, 500_000, 64, torch.int32, "uniform"),
        ("one row takes half", 100_000, 200_000, 64, torch.float32, "half"),
    ):
        x, v = (make.values(n, columns, dtype=dtype).squeeze(1) for n in (rows, count))
        yield from _sums(name, x, make.index(count, rows, spread), v)
    x, v = (make.values(n, 64).T.contiguous() for n in (20_000, 200_000))
    yield from _sums("dim=1", x, make.index(200_000, 20_000), v, dim=1)


def _extreme(name: str, x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return getattr(ti, f"tensor_scatter_{name}_")(x, i[:, None], v, mode="drop")


def _stock_extreme(name: str, x: Tensor, i: Tensor, v: Tensor) -> Tensor:
    return x.scatter_reduce_(0, _expanded(i, v), v, f"a{name}")


def extremes(make: Inputs) -> Iterator[Workload]:
    for label, name, rows, count, columns, dtype in (
        ("graph max", "max", 100_000, 500_000, 128, torch.float32),
        ("graph max, bfloat16", "max", 100_000, 500_000, 128, torch.bfloat16),
        ("depth buffer", "min", 2**20, 4_000_000, 1, torch.float32),
        ("voxel max", "max", 128**3, 200_000, 4, torch.float32),
        ("first positions, int64", "min", 100_000, 4_000_000, 1, torch.int64),
    ):
        x, v = (make.values(n, columns, dtype=dtype) for n in (rows, count))
        # From here the first call has work to do, as it would in a model.
        x.fill_(-2000 if name == "max" else 2000)
        start = x.clone()

        def afresh(write: Function, x: Tensor, start: Tensor, i: Tensor, v: Tensor) -> Tensor:
            return write(x.copy_(start), i, v)

        ours, stock = (partial(afresh, partial(f, name)) for f in (_extreme, _stock_extreme))
        yield Workload(label, {"unordered"}, (x, start, make.index(count, rows), v), ours, [stock])


def _fused(x: Tensor, to: Any, source: Any, weights: Tensor) -> Tensor:
    return ti.segment_reduce(x, to, len(x), source=source, weights=weights, mode="drop")


def _stock_fused(x: Tensor, to: Tensor, source: Tensor, weights: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, to, x.index_select(0, source) * weights[:, None])


def _stock_softmax(scores: Tensor, to: Tensor, size: int) -> Tensor:
    empty = scores.new_zeros(size, *scores.shape[1:])
    largest = empty.scatter_reduce(0, _expanded(to, scores), scores, "amax", include_self=False)
    terms = (scores - largest.index_select(0, to)).exp()
    return terms / empty.index_add(0, to, terms).index_select(0, to)


def segments(make: Inputs) -> Iterator[Workload]:
    x, weights, scores = make.values(100_000, 64), make.values(10**6), make.values(10**6, 8)
    source, size = make.index(10**6, 100_000), len(x)
    for spread in ("uniform", "zipf"):
        to = make.index(10**6, 100_000, spread)
        groups = ti.Groups(to, size)
        name = f"weighted sum, {spread}"
        fused = Workload(name, {"sum", "wide"}, (x, to, source, weights), _fused, [_stock_fused])
        yield fused
        grouped = x, groups, ti.Groups(source, size), weights
        yield replace(fused, name=f"{name}, Groups", tags={"sum", "groups"}, grouped=grouped)
        name, arguments = f"softmax, {spread}, Groups", (scores, to, size)
        softmax = Workload(name, {"rounded"}, arguments, ti.segment_softmax, [_stock_softmax])
        yield replace(softmax, grouped=(scores, groups, size))


def _enabled(function: Function, *arguments: Any) -> Tensor:
    with ti.enable():
        return function(*arguments)


def ways_in(make: Inputs) -> Iterator[Workload]:
    """What the checks of `mode="assert"` cost, and `enable`, whose calls also enter its block."""
    for size, rows, count in (("small", 2700, 2000), ("large", 100_000, 500_000)):
        arguments = make.values(rows, 128), make.index(count, rows), make.values(count, 128)
        stock = [lambda x, i, v: x.index_add_(0, i, v)]
        asserting = partial(ti.alias_inplace_add, mode="assert")
        yield Workload(f"add, {size}, assert", {"sum"}, arguments, asserting, stock)
        yield Workload(
            f"add, {size}, enable", {"sum"}, arguments, partial(_enabled, stock[0]), stock
        )
    x, v = make.values(4096, 512), make.values(4096, 512)
    arguments, stock = (
        (x, torch.randint(512, v.shape, device=make.device), v),
        [lambda x, i, v: x.scatter_add_(1, i, v)],
    )
    yield Workload("add by element, enable", {"sum"}, arguments, partial(_enabled, stock[0]), stock)


def workloads(make: Inputs, words: Sequence[str] = ()) -> Iterator[Workload]:
    """All of them, or those with one of `words` in their name or among their tags."""
    for family in (cache_writes, sums, extremes, moves, segments, ways_in):
        for work in family(make):
            if not words or any(word in work.name or word in work.tags for word in words):
                yield work
