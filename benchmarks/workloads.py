"""The workloads: their data, our call, the stock PyTorch spellings, and the right answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.timing import Call


def _read(tensor: Tensor) -> object:
    """The quickest pass over a tensor's bytes that stock PyTorch has."""
    return tensor.reshape(-1).view(torch.uint8)[: tensor.nbytes // 4 * 4].view(torch.float32).sum()


def _flat_rows(indices: Tensor, shape: torch.Size) -> Tensor:
    rows = indices[:, 0]
    for axis in range(1, indices.shape[1]):
        rows = torch.add(indices[:, axis], rows, alpha=shape[axis])
    return rows


@dataclass
class Write:
    x: Tensor
    index: Any  # an integer, a vector of rows, or a matrix of coordinates
    updates: Tensor
    reduction: str
    dim: int = 0
    in_place: bool = True

    @property
    def depth(self) -> int:
        has_coordinates = isinstance(self.index, Tensor) and self.index.dim() == 2
        return int(self.index.shape[1]) if has_coordinates else 1

    def ours(self) -> Call:
        x, index, updates, dim = self.x, self.index, self.updates, self.dim
        if self.depth > 1 or self.reduction == "max":
            scatter = getattr(ti, f"tensor_scatter_{self.reduction}{'_' * self.in_place}")
            coordinates = index.view(len(index), -1)
            return lambda: scatter(x, coordinates, updates)
        write = getattr(ti, f"{'alias_' * self.in_place}inplace_{self.reduction}")
        return lambda: write(x, index, updates, dim=dim)

    def stock(self) -> dict[str, Call]:
        x, index, updates, dim = self.x, self.index, self.updates, self.dim
        if isinstance(index, int):
            key, rows, kept = (
                (*[slice(None)] * dim, index),
                torch.tensor([index]),
                updates.unsqueeze(dim),
            )
            return {
                "x[i] = v": lambda: x.__setitem__(key, updates),
                "select.copy_": lambda: x.select(dim, index).copy_(updates),
                "index_copy_": lambda: x.index_copy_(dim, rows, kept),
            }
        table = x.flatten(0, self.depth - 1)
        along = [-1 if axis == dim else 1 for axis in range(updates.dim())]
        columns = [None] * dim + (list(index.unbind(1)) if self.depth > 1 else [index])

        def flat() -> Tensor:
            return _flat_rows(index, x.shape) if self.depth > 1 else index

        def spread() -> Tensor:
            return flat().view(along).expand_as(updates)

        def method(name: str) -> Any:
            return getattr(table, name + "_" * self.in_place)

        put = torch.ops.aten.index_put_ if self.in_place else torch.ops.aten.index_put
        spellings: dict[str, dict[str, Call]] = {
            "update": {
                "index_put_": lambda: put(x, columns, updates),
                "index_copy_": lambda: method("index_copy")(dim, flat(), updates),
                "scatter_": lambda: method("scatter")(dim, spread(), updates),
            },
            "add": {
                "index_put_": lambda: put(x, columns, updates, True),
                "index_add_": lambda: method("index_add")(dim, flat(), updates),
                "scatter_add_": lambda: method("scatter_add")(dim, spread(), updates),
            },
            "max": {
                "index_reduce_": lambda: method("index_reduce")(dim, flat(), updates, "amax"),
                "scatter_reduce_": lambda: method("scatter_reduce")(dim, spread(), updates, "amax"),
            },
        }
        return spellings[self.reduction]

    def rows(self) -> Tensor:
        return (
            _flat_rows(self.index, self.x.shape)
            if self.depth > 1
            else torch.as_tensor(self.index).view(-1)
        )

    def expected(self) -> Tensor:
        """ATen's serial kernels follow the plain loop, and so does NumPy's assignment."""
        table = self.x.detach().flatten(0, self.depth - 1).to(torch.float32, copy=True)
        updates = self.updates.detach().float()
        if isinstance(self.index, int):
            updates = updates.unsqueeze(self.dim)
        if self.reduction == "update":
            table.movedim(self.dim, 0).numpy()[self.rows().numpy()] = updates.movedim(self.dim, 0)
        elif self.reduction == "add":
            table.index_add_(self.dim, self.rows(), updates)
        else:
            table.index_reduce_(self.dim, self.rows(), updates, "amax")
        return table.view(self.x.shape).to(self.x.dtype)

    def unavoidable_bytes(self) -> int:
        """Each byte that must be read or written, counted once for each."""
        index_bytes = self.index.nbytes if isinstance(self.index, Tensor) else 0
        if not self.in_place:
            return index_bytes + 2 * self.x.nbytes
        touched = self.updates.nbytes * len(self.rows().unique()) // len(self.rows())
        return index_bytes + 2 * touched + (self.reduction != "update") * self.updates.nbytes

    def floor(self) -> Call:
        index, updates = torch.as_tensor(self.index), self.updates
        if not self.in_place:
            target = torch.zeros_like(self.x)
            return lambda: target.copy_(self.x)
        share = len(self.rows().unique()) / len(self.rows())
        touched = updates.new_zeros(round(updates.numel() * share))
        if self.reduction == "update":
            target = touched.view_as(updates)
            return lambda: target.copy_(updates)
        return lambda: (_read(index), _read(updates), touched.neg_())


@dataclass
class Gather:
    x: Tensor
    index: Tensor

    def ours(self) -> Call:
        return lambda: ti.gather_nd(self.x, self.index)

    def stock(self) -> dict[str, Call]:
        x, index = self.x, self.index
        table, columns = x.flatten(0, index.shape[1] - 1), index.unbind(1)
        return {
            "x[i, j]": lambda: x[columns],
            "index_select": lambda: table.index_select(0, _flat_rows(index, x.shape)),
        }

    def expected(self) -> Tensor:
        return self.x[self.index.unbind(1)]

    def unavoidable_bytes(self) -> int:
        return self.index.nbytes + 2 * self.expected().nbytes

    def floor(self) -> Call:
        source, target = self.expected(), self.expected()
        return lambda: (_read(self.index), target.copy_(source))


@dataclass
class Select:
    cond: Tensor
    x: Tensor
    other: Tensor

    @property
    def mask(self) -> Tensor:
        return self.cond.view(*self.cond.shape, *[1] * (self.x.dim() - self.cond.dim()))

    def ours(self) -> Call:
        return lambda: ti.select(self.cond, self.x, self.other)

    def stock(self) -> dict[str, Call]:
        mask = self.mask
        return {"where": lambda: torch.where(mask, self.x, self.other)}

    def expected(self) -> Tensor:
        return torch.where(self.mask, self.x, self.other)

    def unavoidable_bytes(self) -> int:
        """A condition for each element leaves no cache line of either side unread."""
        return self.cond.nbytes + (3 if self.cond.shape == self.x.shape else 2) * self.x.nbytes

    def floor(self) -> Call:
        target = torch.zeros_like(self.x)
        if self.cond.shape != self.x.shape:
            return lambda: target.copy_(self.x)
        return lambda: (_read(self.cond), torch.add(self.x, self.other, out=target))


Workload = Write | Gather | Select


def _zipf(count: int, rows: int) -> Tensor:
    ranks = torch.multinomial(1 / torch.arange(1.0, rows + 1), count, replacement=True)
    return torch.randperm(rows)[ranks]


def _points(count: int, shape: tuple[int, ...]) -> Tensor:
    return torch.stack([torch.randint(size, (count,)) for size in shape], dim=1)


def catalogue(scale: float = 1, width: int | None = None) -> dict[str, Callable[[], Workload]]:
    """Makers of the 14 workloads. `scale` multiplies the work; `width` replaces each slice's."""

    def n(count: int) -> int:
        return max(1, round(count * scale))

    def rows(index: Tensor, count: int, usual_width: int, reduction: str, **options: Any) -> Write:
        dtype, w = options.pop("dtype", torch.float32), width or usual_width
        x, updates = torch.randn(count, w, dtype=dtype), torch.randn(len(index), w, dtype=dtype)
        return Write(x, index, updates, reduction, **options)

    def cache() -> Write:
        w = n(width or 1024)
        return Write(torch.randn(8, 2048, w), 1000, torch.randn(8, w), "update", dim=1)

    def embedding(dtype: torch.dtype) -> Write:
        return rows(_zipf(n(2**18), n(100_000)), n(100_000), 128, "add", dtype=dtype)

    def graph(reduction: str) -> Write:
        return rows(torch.randint(n(169_343), (n(1_166_243),)), n(169_343), 64, reduction)

    def voxels() -> Write:
        grid, w = (n(256), 256, 32), width or 4
        return Write(
            torch.randn(*grid, w), _points(n(2_000_000), grid), torch.randn(n(2_000_000), w), "add"
        )

    def histogram() -> Write:
        bins, count = n(1_000_000), n(8_000_000)
        return Write(torch.zeros(bins), torch.randint(bins, (count,)), torch.rand(count), "add")

    def select(elements: int, by_row: bool = False) -> Select:
        w = width or 1024
        shape = (math.ceil(n(elements) / w), w)
        return Select(
            torch.rand(shape[:1] if by_row else shape) < 0.5, torch.randn(shape), torch.randn(shape)
        )

    def gather() -> Gather:
        grid = (n(2048), 2048)
        return Gather(torch.randn(*grid, width or 4), _points(n(2_000_000), grid))

    def distinct(count: int, of: int) -> Tensor:
        return torch.randperm(n(of))[: n(count)].clone()

    return {
        "cache write": cache,
        "row update": lambda: rows(distinct(100_000, 1_000_000), n(1_000_000), 64, "update"),
        "embedding add": lambda: embedding(torch.float32),
        "embedding add, bfloat16": lambda: embedding(torch.bfloat16),
        "graph add": lambda: graph("add"),
        "graph max": lambda: graph("max"),
        "voxel add": voxels,
        "histogram": histogram,
        "expert combine": lambda: rows(torch.randperm(2 * n(4096)) // 2, n(4096), 1024, "add"),
        "select 262k": lambda: select(2**18),
        "select 16M": lambda: select(2**24),
        "select 16M by row": lambda: select(2**24, by_row=True),
        "gather": gather,
        "copying update": lambda: rows(
            distinct(2621, 2**18), n(2**18), 64, "update", in_place=False
        ),
    }
