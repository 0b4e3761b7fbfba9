"""What each private operator does with DTensors.

A rule takes the mesh, a meta tensor like the result, and the operator's arguments.
"""

from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from torch_inplace._api.convert import as_values
from torch_inplace._distributed import shards
from torch_inplace._distributed.entries import Address, Entries
from torch_inplace._extension import ops


def is_recorded(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _local_scatter(
    mesh: DeviceMesh, x: Tensor, updates: Tensor, reduce: str, *address: Any
) -> tuple[Any, ...]:
    """The arguments with which this rank does its share of a scatter."""
    entries = Entries(mesh, x, Address(*address))
    if reduce == "div" and not (x.is_floating_point() or x.is_complex()):
        updates = shards.local(updates, mesh)
        entries.check_divisors(x, updates)
    cuts = entries.slice_cuts if updates.dim() > 0 else ()
    slices = entries.within_shard(shards.local(updates, mesh, cuts, entries.cuts))
    if is_recorded(x, updates):
        # Autograd may save them, and would not notice a later write through the DTensor.
        slices = slices.clone()
    return shards.local(x, mesh, entries.cuts), slices, reduce, *entries.here


def scatter(mesh: DeviceMesh, like: Tensor, x: Tensor, *args: Any) -> Tensor:
    part = ops._scatter.default(*_local_scatter(mesh, x, *args))
    return shards.assemble(part, like, mesh, shards.cuts_of(x, mesh))


def scatter_(mesh: DeviceMesh, _: None, x: Tensor, updates: Tensor, *args: Any) -> None:
    if is_recorded(x, updates):
        x.copy_(scatter(mesh, x, x, updates, *args))
        return
    with torch.no_grad():
        ops._scatter_.default(*_local_scatter(mesh, x, updates, *args))
    torch.autograd.graph.increment_version(x)


def gather(mesh: DeviceMesh, like: Tensor, x: Tensor, fill: Any, *fields: Any) -> Tensor:
    address = Address(*fields)
    entries = Entries(mesh, x, address)
    part = ops._gather.default(shards.local(x, mesh, entries.cuts), 0, *entries.here)
    pairs = zip(entries.cuts, entries.slice_cuts, strict=True)
    merged = [cut is not None and slice_cut is None for cut, slice_cut in pairs]
    slices: Any = shards.assemble(entries.padded(part), like, mesh, entries.slice_cuts, merged)
    if address.along:
        return cast(Tensor, slices)
    if address.mode == "drop" and not (isinstance(fill, int) and fill == 0):
        kept = entries.kept.to(x.device).expand(like.shape)
        slices = select(mesh, like, kept, slices, as_values(fill, "fill_value", x.dtype, x.device))
    if address.indices is None:
        return cast(Tensor, slices)
    # A rank that brought some of the entries gets their slices.
    cuts = list(entries.slice_cuts)
    for mesh_axis, cut in enumerate(shards.cuts_of(address.indices, mesh)):
        if cuts[mesh_axis] is None and cut is not None:
            entry_axis = cut - address.batch_dims
            if entry_axis < entries.entry_dims:
                cuts[mesh_axis] = cut if entry_axis < 0 else entries.indexed.start + entry_axis
    return shards.recut(slices, cuts)


def _local_select(mesh: DeviceMesh, cuts: shards.Cuts, *tensors: Tensor) -> list[Tensor]:
    """The parts of `cond`, `t` and `e`, each of which has some leading axes of the result."""
    cond, t, e = (
        shards.local(each, mesh, [c if c in range(each.dim()) else None for c in cuts], cuts)
        for each in tensors
    )
    # A copy for the reason given in _local_scatter.
    return [cond.clone() if is_recorded(t, e) else cond, t, e]


def select(mesh: DeviceMesh, like: Tensor, cond: Tensor, t: Tensor, e: Tensor) -> Tensor:
    # On each axis of the mesh, the first argument that is cut decides.
    choices = zip(*(shards.cuts_of(each, mesh) for each in (t, e, cond)), strict=True)
    cuts = [next((cut for cut in choice if cut is not None), None) for choice in choices]
    part = ops._select.default(*_local_select(mesh, cuts, cond, t, e))
    return shards.assemble(part, like, mesh, cuts)


def select_(
    mesh: DeviceMesh, _: None, x: Tensor, cond: Tensor, t: Tensor | None, e: Tensor | None
) -> None:
    cuts, sides = shards.cuts_of(x, mesh), (x if t is None else t, x if e is None else e)
    parts = _local_select(mesh, cuts, cond, *sides)
    if is_recorded(x, *sides):
        x.copy_(shards.assemble(ops._select.default(*parts), x, mesh, cuts))
        return
    with torch.no_grad():
        ops._select_.default(shards.local(x, mesh, cuts), *parts)
    torch.autograd.graph.increment_version(x)


def copy(mesh: DeviceMesh, like: Tensor, x: Tensor) -> Tensor:
    cuts = shards.cuts_of(x, mesh)
    return shards.assemble(ops._copy.default(shards.local(x, mesh, cuts)), like, mesh, cuts)


def concat(mesh: DeviceMesh, like: Tensor, tensors: list[Tensor]) -> Tensor:
    first = next(tensor for tensor in tensors if isinstance(tensor, DTensor))
    cuts = [None if cut == 0 else cut for cut in shards.cuts_of(first, mesh)]
    part = ops._concat.default([shards.local(tensor, mesh, cuts) for tensor in tensors])
    return shards.assemble(part, like, mesh, cuts)
