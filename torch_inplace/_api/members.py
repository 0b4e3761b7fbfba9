"""Turns torch_scatter's three ways to name groups into calls of our operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace import functional
from torch_inplace._api.convert import as_destination, as_indices, as_integer, as_values, device_of
from torch_inplace._api.segments import as_size
from torch_inplace._api.spelling import checked_positions, first_entries, is_certain, uploaded
from torch_inplace._extension import C, ops
from torch_inplace._torch_private import is_known


class Members(NamedTuple):
    """Some values, and the group along `dim` that each belongs to."""

    src: Tensor
    # A vector, which the segment kernels take, or else with the rank of `src`.
    keys: Tensor
    dim: int
    size: int
    out: Tensor | None = None
    overwrites: bool = False  # so that `out` takes no part
    # Offsets may leave entries out, whose keys are -1. With a vector of keys, they are a grouping.
    bounds: Any = "assert"
    grouping: tuple[Tensor, ...] = ()

    def of(self, src: Tensor) -> Members:
        return self._replace(src=src)

    def alone(self) -> Members:
        return self._replace(out=None)

    def reduce(self, name: str) -> Tensor:
        if self.out is None or self.overwrites:
            return self._deliver(self._reduced(name))
        index = self._index_like(self.src)
        return functional.scatter_reduce_(self.out, self.dim, index, self.src, name)

    def mean(self) -> Tensor:
        if self.out is None or self.overwrites:
            return self._deliver(self._reduced("mean"))
        return self.update(lambda members, old: members._mean_with(old))

    def best(self, name: str) -> tuple[Tensor, Tensor]:
        values, positions = self._best_members(name)
        is_missing = positions < 0
        if self.out is None or self.overwrites:
            values = self._deliver(values)
        else:
            is_missing = is_missing | _stays(name, self.out, values)
            values = store_where(~is_missing, values, self.out)
        return values, positions.masked_fill(is_missing, self.src.shape[self.dim])

    def best_values(self, name: str) -> Tensor:
        """Without the positions, which are as many as the elements of `out`."""
        if self.out is None or self.overwrites:
            return self._deliver(self._best_members(name)[0])
        return self.update(lambda members, old: members._best_with(name, old))

    def softmax(self) -> Tensor:
        if self.keys.dim() == 1:
            return self._on_segments(ops.segment_softmax)
        wide = self.of(widened(self.src))
        terms = (wide.src - self.spread(wide.shifts())).exp()
        totals = self.of(terms).reduce("sum")
        return (terms / self.spread(totals.masked_fill(totals == 0, 1))).to(self.src.dtype)

    def counts(self) -> Tensor:
        """Shaped to broadcast against a result."""
        shape = self._unexpanded().shape
        return self.of(self.src.new_ones((), dtype=torch.int64).expand(shape))._reduced("sum")

    def shifts(self) -> Tensor:
        """What to take from each group's members, and from `out`, to keep their exp finite."""
        if not self.src.is_floating_point():
            raise TypeError(f"src must hold floating values, not {self.src.dtype}")
        largest = self.of(self.src.detach())._reduced("amax")
        if self.out is not None:
            largest = largest.maximum(self.out.detach())
        return largest.masked_fill(largest.isinf(), 0)

    def spread(self, of_groups: Tensor) -> Tensor:
        """Each member's row of that."""
        return functional.gather(
            of_groups, self.dim, self._index_like(self.src), bounds=self.bounds
        )

    def added_to(self, start: Tensor) -> Tensor:
        """A copy of that, with each group's members added in order."""
        return functional.scatter_add(start, self.dim, self._index_like(self.src), self.src)

    def update(self, compute: Callable[[Members, Tensor], Tensor]) -> Tensor:
        """Stores `compute(members, old values)` to the groups of `out` that have a member.

        If there are more groups than members, it is given only those, under other numbers.
        """
        assert self.out is not None
        if not is_certain(self.size > self.src.shape[self.dim]):
            return store_where(self.counts() > 0, compute(self, self.out), self.out)
        keys, named = self._renumbered()
        old = functional.gather(self.out, self.dim, named, bounds="drop")
        members = self._replace(keys=keys, size=self.src.shape[self.dim], out=old)
        new = compute(members, old).to(old.dtype)
        return functional.scatter_(self.out, self.dim, named, new, bounds="drop")

    def _renumbered(self) -> tuple[Tensor, Tensor]:
        """Keys that number each group by its first member, and each number's group or -1.

        [7, 2, 7]  ->  [0, 1, 0], [7, 2, -1]
        """
        keys = _aligned(checked_positions(self.keys, self.size, "assert"), self.src.dim(), self.dim)
        others = _with_length(keys, self.dim, 1)
        count = math.prod(others)
        # The same key at another place on the other axes is another group.
        apart = keys * count + torch.arange(count, device=keys.device).view(others)
        first = first_entries(apart.flatten(), self.size * count)
        places = torch.arange(keys.shape[self.dim], device=keys.device)
        places = _aligned(places, keys.dim(), self.dim).expand(keys.shape)
        numbers = places.flatten()[first].view(keys.shape)
        named = keys.masked_fill(numbers != places, -1)
        return numbers.view(self.keys.shape), named.expand(self.src.shape)

    def _mean_with(self, old: Tensor) -> Tensor:
        totals = self.of(widened(self.src)).added_to(widened(old))
        rounding = None if totals.is_floating_point() or totals.is_complex() else "floor"
        return totals.div(self.counts().clamp_min(1), rounding_mode=rounding)

    def _best_members(self, name: str) -> tuple[Tensor, Tensor]:
        positions = self._positions(name)
        return functional.gather(self.src, self.dim, positions, bounds="drop"), positions

    def _best_with(self, name: str, old: Tensor) -> Tensor:
        values, positions = self._best_members(name)
        return torch.where((positions < 0) | _stays(name, old, values), old, values)

    def _unexpanded(self) -> Tensor:
        return _aligned(self.keys, self.src.dim(), self.dim)

    def _index_like(self, tensor: Tensor) -> Tensor:
        return self._unexpanded().expand(tensor.shape)

    def _result_shape(self) -> list[int]:
        return _with_length(self.src, self.dim, self.size)

    def _on_segments(self, operator: Any, *args: Any) -> Tensor:
        offsets, order = self.grouping or (None, None)
        options = {"dim": self.dim, "mode": self.bounds, "offsets": offsets, "order": order}
        try:
            result: Tensor = operator.default(self.src, self.keys, self.size, *args, **options)
        except IndexError as error:
            raise IndexError(str(error).partition("; mode=")[0]) from None
        return result

    def _reduced(self, name: str) -> Tensor:
        if self.keys.dim() == 1:
            return self._on_segments(ops.segment_reduce, name)
        start = self.src.new_full((), int(name == "prod")).expand(self._result_shape())
        options: Any = {"include_self": name in ("sum", "prod"), "bounds": self.bounds}
        return functional.scatter_reduce(
            start, self.dim, self._index_like(self.src), self.src, name, **options
        )

    def _positions(self, name: str) -> Tensor:
        """Of each group's first best member, or -1."""
        if self.keys.dim() == 1:
            return self._on_segments(ops.segment_argmax if name == "amax" else ops.segment_argmin)
        src, length = self.src.detach(), self.src.shape[self.dim]
        is_best = (src == self.spread(self.of(src)._reduced(name))) | src.isnan()
        # Counted from the end, the first has the largest number, and an empty group has 0.
        numbers = _aligned(torch.arange(length, 0, -1, device=src.device), src.dim(), self.dim)
        first = self.of(numbers * is_best)._reduced("amax")
        return (length - first).masked_fill(first == 0, -1)

    def _deliver(self, result: Tensor) -> Tensor:
        if self.out is None:
            return result
        ops.alias_inplace_update.default(self.out, None, result.to(self.out.dtype))
        return self.out


def widened(values: Tensor) -> Tensor:
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def store_where(condition: Tensor, new: Tensor, out: Tensor) -> Tensor:
    """Leaves the other elements alone, since another thread may be writing them."""
    ops._select_in_place.default(out, condition.expand(out.shape), new.to(out.dtype), False)
    return out


def _stays(name: str, old: Tensor, new: Tensor) -> Tensor:
    return (old >= new if name == "amax" else old <= new) | old.isnan()


def _with_length(tensor: Tensor, dim: int, length: int) -> list[int]:
    return [*tensor.shape[:dim], length, *tensor.shape[dim + 1 :]]


def _aligned(index: Tensor, rank: int, dim: int) -> Tensor:
    """With that many axes. A vector lies along `dim`, and any other index starts at the front."""
    before = dim if index.dim() == 1 else 0
    return index[(None,) * before + (...,) + (None,) * (rank - index.dim() - before)]


def _as_operands(src: Any, index: Any, name: str) -> tuple[Tensor, Tensor]:
    values = as_values(src, "src", device=device_of(index))
    keys = as_indices(index, name, values)
    if not is_dynamo_compiling():
        C.check_operand(values, "src")
        C.check_operand(keys, name)
    if keys.is_floating_point() or keys.is_complex() or keys.dtype == torch.bool:
        raise TypeError(f"{name} must hold integers, not {keys.dtype}")
    if values.dim() == 0 or keys.dim() > values.dim():
        raise ValueError(
            f"src, of shape {list(values.shape)}, needs an axis, "
            f"and as many as {name}, of shape {list(keys.shape)}"
        )
    return values, keys


def _check_out(out: Any, src: Tensor, dim: int, length: int | None = None) -> None:
    if not is_dynamo_compiling():
        C.check_operand(as_destination(out, "out"), "out")
    if out.dtype != src.dtype:
        raise TypeError(f"out must have the dtype of src, {src.dtype}, not {out.dtype}")
    if length is None:
        length = out.shape[dim] if dim < out.dim() else 0
    shape = _with_length(src, dim, length)
    if out.dim() != src.dim() or any(
        is_known(m != n) for m, n in zip(out.shape, shape, strict=True)
    ):
        raise ValueError(f"out must have shape {shape}, not {list(out.shape)}")


def _check_broadcast(index: Tensor, name: str, given: Tensor, shape: Any) -> None:
    if any(is_known(m != 1) and is_known(m != n) for m, n in zip(index.shape, shape, strict=True)):
        raise ValueError(
            f"{name}, of shape {list(given.shape)}, does not broadcast to src's {list(shape)}"
        )


def by_index(src: Any, index: Any, dim: Any, out: Any, dim_size: Any) -> Members:
    values, given = _as_operands(src, index, "index")
    dim, rank = as_integer(dim, "dim", IndexError), values.dim()
    if not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range for src of shape {list(values.shape)}")
    dim %= rank
    keys = _aligned(given, rank, dim)
    _check_broadcast(keys, "index", given, values.shape)
    keys = keys.expand(_with_length(keys, dim, values.shape[dim]))
    others = [axis for axis in range(rank) if axis != dim]
    # Graph libraries expand a vector themselves. A compiled graph may meet other strides.
    sees_strides = not torch.compiler.is_compiling() and keys.numel() > 0
    if all(
        is_known(keys.shape[axis] == 1) or (sees_strides and keys.stride(axis) == 0)
        for axis in others
    ):
        keys = keys[tuple(0 if axis in others else slice(None) for axis in range(rank))]
    if out is not None:
        _check_out(out, values, dim)
        return Members(values, keys, dim, out.shape[dim], out)
    if dim_size is None:
        return Members(values, keys, dim, as_size(None, keys.flatten()))
    size = as_integer(dim_size, "dim_size")
    if not torch.compiler.is_compiling() and size < 0:
        raise ValueError(f"dim_size must not be negative, but is {size}")
    return Members(values, keys, dim, size)


def by_sorted_index(src: Any, index: Any, out: Any, dim_size: Any) -> Members:
    values, keys = _as_operands(src, index, "index")
    return by_index(values, keys, max(keys.dim() - 1, 0), out, dim_size)


def _group_offsets(src: Tensor, indptr: Tensor, length: int) -> Members:
    """`src` gives the axes before and after that of the offsets."""
    if indptr.dim() == 0:
        raise ValueError("indptr needs an axis that lists the offsets")
    dim, batches = indptr.dim() - 1, indptr.shape[:-1]
    _check_broadcast(indptr.new_empty(batches), "indptr", indptr, src.shape[:dim])
    if is_known(indptr.shape[-1] == 0):
        indptr = indptr.new_zeros((*batches, 1))
    rows, size = math.prod(batches), indptr.shape[-1] - 1
    parts = ops._group_offsets.default(
        indptr.reshape(rows, size + 1), length, False, True, "assert"
    )
    keys, *grouping = (uploaded(part, src) for part in parts)
    if is_known(rows == 1):
        return Members(src, keys, dim, size, None, True, "drop", tuple(grouping))
    earlier = torch.arange(rows, device=src.device).view(*batches, 1) * size
    return Members(src, keys.view(*batches, length) - earlier, dim, size, None, True, "drop")


def by_offsets(src: Any, indptr: Any, out: Any) -> Members:
    values, offsets = _as_operands(src, indptr, "indptr")
    members = _group_offsets(values, offsets, values.shape[offsets.dim() - 1])
    if out is not None:
        _check_out(out, values, members.dim, members.size)
    return members._replace(out=out)


def spread_by_index(src: Any, index: Any, out: Any) -> Tensor:
    values, given = _as_operands(src, index, "index")
    dim = max(given.dim() - 1, 0)
    keys = _aligned(given, values.dim(), dim)
    shape = _with_length(values, dim, keys.shape[dim])
    _check_broadcast(keys, "index", given, shape)
    if out is not None:
        _check_out(out, values, dim, keys.shape[dim])
    result = functional.gather(values, dim, keys.expand(shape))
    return result if out is None else out.copy_(result)


def spread_by_offsets(src: Any, indptr: Any, out: Any) -> Tensor:
    values, offsets = _as_operands(src, indptr, "indptr")
    dim = max(offsets.dim() - 1, 0)
    if out is not None:
        _check_out(out, values, dim)
    if is_known(values.shape[dim] == 0):
        return values.clone() if out is None else as_destination(out, "out")
    length = as_size(None, offsets.flatten().long() - 1) if out is None else out.shape[dim]
    members = _group_offsets(values, offsets, length)
    if is_known(members.size != values.shape[dim]):
        raise ValueError(
            f"indptr has {members.size} groups, "
            f"but src has length {values.shape[dim]} on axis {dim}"
        )
    keys = _aligned(members.keys, values.dim(), dim).expand(_with_length(values, dim, length))
    result = functional.gather(values, dim, keys, bounds="drop")
    return result if out is None else store_where(keys >= 0, result, out)
