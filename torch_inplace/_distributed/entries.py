"""Checks a call's indices against the whole tensor, and aims them at this rank's shard."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial

from torch_inplace._distributed import shards
from torch_inplace._extension import ops


class Address(NamedTuple):
    """The last arguments of `_scatter` and `_gather`: see csrc/ops/base/address.h."""

    indices: Tensor | None
    row: int | None
    dim: int
    batch_dims: int
    coords: bool
    mode: str
    # A kept grouping is of the whole axis, so a shard has no use for it.
    offsets: Tensor | None = None
    order: Tensor | None = None
    along: bool = False
    from_end: bool | None = None


class Entries:
    """A call's entries, checked against the whole of `x` and then aimed at this rank's shard."""

    def __init__(self, mesh: DeviceMesh, x: Tensor, address: Address) -> None:
        index, row, dim, batch_dims, coords, mode = address[:6]
        self.overlaps: list[tuple[int, int, int]] = []
        if row is not None:
            index = torch.full((), row, device="cpu")
        elif index is not None and not address.along:
            index = shards.local(index, mesh)
        dim += x.dim() if dim < 0 else 0
        if address.along:
            assert index is not None
            self._aim_elements(mesh, x, address._replace(indices=index, dim=dim))
            return
        depth = 0 if index is None else index.shape[-1] if coords else 1
        self.indexed = range(dim, dim + depth)
        self.entry_dims = 0 if index is None else index.dim() - coords - batch_dims
        self.cuts = shards.cuts_of(x, mesh)
        self.slice_cuts = [self._slice_axis(cut) for cut in self.cuts]
        self.whole = self.here = Address(
            index, None, dim, batch_dims, coords, mode, from_end=address.from_end
        )
        if index is None:
            self.kept = torch.ones((), dtype=torch.bool, device=x.device)
            return

        # Reading a stand-in that takes no memory applies the index rules, and raises their errors.
        shape = [n if a < batch_dims or a in self.indexed else 1 for a, n in enumerate(x.shape)]
        stand_in = torch.ones((), dtype=torch.bool, device=index.device).expand(shape)
        self.kept = ops._gather.default(stand_in, False, *self.whole)
        if depth > 0:
            columns = index.unbind(-1) if coords else [index]
            places = [
                _place(column, x.shape[axis], mode)
                - shards.span(mesh, self.cuts, axis, x.shape[axis])[0]
                for axis, column in zip(self.indexed, columns, strict=True)
            ]
            index = torch.stack(places, -1) if coords else places[0]
        batch_cuts = [cut if cut in range(batch_dims) else None for cut in self.cuts]
        self.here = self.whole._replace(indices=shards.local(index, mesh, batch_cuts), mode="drop")

    def _aim_elements(self, mesh: DeviceMesh, x: Tensor, whole: Address) -> None:
        index, dim = whole.indices, whole.dim
        assert index is not None
        self.whole, self.cuts = whole, shards.cuts_of(x, mesh)
        self.indexed, self.entry_dims = range(dim, dim + 1), 1
        if not isinstance(x, DTensor) and not x.requires_grad:
            # Each rank has all of it, and so can follow the index's cuts for nothing.
            self.cuts = [None if cut == dim else cut for cut in shards.cuts_of(index, mesh)]
        # An index that is shorter than `x` on an axis is not cut where `x` is.
        self.slice_cuts = [
            cut if cut not in (None, dim) and index.shape[cut] == x.shape[cut] else None
            for cut in self.cuts
        ]
        places = shards.local(index, mesh, self.slice_cuts)
        if whole.mode != "drop" and not _is_valid_everywhere(mesh, whole, places, x.shape[dim]):
            stand_in = torch.ones((), dtype=torch.bool, device=index.device).expand(x.shape)
            ops._gather.default(stand_in, False, *whole._replace(indices=shards.local(index, mesh)))
        places = (
            _place(places, x.shape[dim], whole.mode)
            - shards.span(mesh, self.cuts, dim, x.shape[dim])[0]
        )
        for axis in {
            cut for cut in self.cuts if cut is not None and cut not in (dim, *self.slice_cuts)
        }:
            start, length = shards.span(mesh, self.cuts, axis, x.shape[axis])
            start, end = (min(each, index.shape[axis]) for each in (start, start + length))
            self.overlaps.append((axis, start, end))
        self.here = whole._replace(indices=self.within_shard(places), mode="drop")

    def within_shard(self, slices: Tensor) -> Tensor:
        """Leaves out what lies beyond this rank's shard, on the axes where no cut has."""
        for axis, start, end in self.overlaps if slices.dim() > 0 else ():
            slices = slices.narrow(axis, start, end - start)
        return slices

    def padded(self, slices: Tensor) -> Tensor:
        """The reverse, with zeros."""
        for axis, start, end in self.overlaps:
            assert self.whole.indices is not None
            after = [0, 0] * (slices.dim() - 1 - axis)
            slices = torch.nn.functional.pad(
                slices, [*after, start, self.whole.indices.shape[axis] - end]
            )
        return slices

    def _slice_axis(self, axis: int | None) -> int | None:
        """What an axis of `x` becomes in the slices. An indexed one is not there."""
        if axis is None or axis in self.indexed:
            return None
        return axis if axis < self.indexed.start else axis - len(self.indexed) + self.entry_dims

    def check_divisors(self, x: Tensor, divisors: Tensor) -> None:
        """Divides one slice by all that are not dropped, whichever rank they are meant for."""
        index = self.whole.indices
        if index is not None:
            shape = (*index.shape[:-1], 1) if self.whole.coords else index.shape
            index = (self.kept.long() - 1).reshape(shape).expand(index.shape)
        sizes = [1 if axis in self.indexed else size for axis, size in enumerate(x.shape)]
        address = self.whole._replace(indices=index, mode="drop")
        ops._scatter_.default(divisors.new_zeros(sizes), divisors, "div", *address)


def _place(index: Tensor, size: int, mode: str) -> Tensor:
    """Where indices that have passed their check point. Dropped ones stay out of range."""
    place = index.long()
    if mode == "drop":
        return place
    if index.dtype == torch.uint64 and size > 0:
        # The upper half has turned negative.
        place = place % size + (place < 0) * (2**64 % size)
    return place % size


def _is_valid_everywhere(mesh: DeviceMesh, whole: Address, part: Tensor, size: int) -> bool:
    """Whether a sharded index plainly needs no check, so that only one number has to travel."""
    assert whole.indices is not None
    if not any(cut is not None for cut in shards.cuts_of(whole.indices, mesh)):
        return False
    faults = ((part.long() < 0) | (part.long() >= size)).sum()
    return not DTensor.from_local(faults, mesh, [Partial()] * mesh.ndim).full_tensor()
