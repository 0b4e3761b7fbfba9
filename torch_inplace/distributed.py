"""Importing this module lets the functions take DTensors, or refuse them by name.

Each rule runs the ordinary operator on this rank's shard. Every rank sees and checks all the
indices, so all of them refuse a bad one without having to agree on it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

import torch_inplace
from torch_inplace import _torch_private
from torch_inplace._api.convert import as_values
from torch_inplace._distributed import shards
from torch_inplace._extension import C, ops

__all__: list[str] = []

_LIBRARY = torch.library.Library("torch_inplace", "FRAGMENT")


class _Address(NamedTuple):
    """The last arguments of `_scatter` and `_gather`: see csrc/ops/base/operators.h."""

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


class _Entries:
    """A call's entries, checked against the whole of `x` and then aimed at this rank's shard."""

    def __init__(self, mesh: DeviceMesh, x: Tensor, address: _Address) -> None:
        index, row, dim, batch_dims, coords, mode = address[:6]
        if address.along:
            raise NotImplementedError(
                "torch_inplace does not take DTensors in gather, take_along_dim or the scatter "
                "functions; pass to_local() or full_tensor()"
            )
        if row is not None:
            index = torch.full((), row, device="cpu")
        elif index is not None:
            index = shards.local(index, mesh)
        dim += x.dim() if dim < 0 else 0
        depth = 0 if index is None else index.shape[-1] if coords else 1
        self.indexed = range(dim, dim + depth)
        self.entry_dims = 0 if index is None else index.dim() - coords - batch_dims
        self.cuts = shards.cuts_of(x, mesh)
        self.slice_cuts = [self._slice_axis(cut) for cut in self.cuts]
        self.whole = self.here = _Address(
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


def _is_recorded(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _local_scatter(
    mesh: DeviceMesh, x: Tensor, updates: Tensor, reduce: str, *address: Any
) -> tuple[Any, ...]:
    """The arguments with which this rank does its share of a scatter."""
    entries = _Entries(mesh, x, _Address(*address))
    if reduce == "div" and not (x.is_floating_point() or x.is_complex()):
        updates = shards.local(updates, mesh)
        entries.check_divisors(x, updates)
    cuts = entries.slice_cuts if updates.dim() > 0 else ()
    slices = shards.local(updates, mesh, cuts, entries.cuts)
    if _is_recorded(x, updates):
        # Autograd may save them, and would not notice a later write through the DTensor.
        slices = slices.clone()
    return shards.local(x, mesh, entries.cuts), slices, reduce, *entries.here


def _scatter(mesh: DeviceMesh, like: Tensor, x: Tensor, *args: Any) -> Tensor:
    part = ops._scatter.default(*_local_scatter(mesh, x, *args))
    return shards.assemble(part, like, mesh, shards.cuts_of(x, mesh))


def _scatter_(mesh: DeviceMesh, _: None, x: Tensor, updates: Tensor, *args: Any) -> None:
    if _is_recorded(x, updates):
        x.copy_(_scatter(mesh, x, x, updates, *args))
        return
    with torch.no_grad():
        ops._scatter_.default(*_local_scatter(mesh, x, updates, *args))
    torch.autograd.graph.increment_version(x)


def _gather(mesh: DeviceMesh, like: Tensor, x: Tensor, fill: Any, *fields: Any) -> Tensor:
    address = _Address(*fields)
    entries = _Entries(mesh, x, address)
    part = ops._gather.default(shards.local(x, mesh, entries.cuts), 0, *entries.here)
    merged = [cut in entries.indexed for cut in entries.cuts]
    slices: Any = shards.assemble(part, like, mesh, entries.slice_cuts, merged)
    if address.mode == "drop" and not (isinstance(fill, int) and fill == 0):
        kept = entries.kept.to(x.device).expand(like.shape)
        slices = _select(mesh, like, kept, slices, as_values(fill, "fill_value", x.dtype, x.device))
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
    return [cond.clone() if _is_recorded(t, e) else cond, t, e]


def _select(mesh: DeviceMesh, like: Tensor, cond: Tensor, t: Tensor, e: Tensor) -> Tensor:
    # On each axis of the mesh, the first argument that is cut decides.
    choices = zip(*(shards.cuts_of(each, mesh) for each in (t, e, cond)), strict=True)
    cuts = [next((cut for cut in choice if cut is not None), None) for choice in choices]
    part = ops._select.default(*_local_select(mesh, cuts, cond, t, e))
    return shards.assemble(part, like, mesh, cuts)


def _select_(
    mesh: DeviceMesh, _: None, x: Tensor, cond: Tensor, t: Tensor | None, e: Tensor | None
) -> None:
    cuts, sides = shards.cuts_of(x, mesh), (x if t is None else t, x if e is None else e)
    parts = _local_select(mesh, cuts, cond, *sides)
    if _is_recorded(x, *sides):
        x.copy_(shards.assemble(ops._select.default(*parts), x, mesh, cuts))
        return
    with torch.no_grad():
        ops._select_.default(shards.local(x, mesh, cuts), *parts)
    torch.autograd.graph.increment_version(x)


def _copy(mesh: DeviceMesh, like: Tensor, x: Tensor) -> Tensor:
    cuts = shards.cuts_of(x, mesh)
    return shards.assemble(ops._copy.default(shards.local(x, mesh, cuts)), like, mesh, cuts)


def _concat(mesh: DeviceMesh, like: Tensor, tensors: list[Tensor]) -> Tensor:
    first = next(tensor for tensor in tensors if isinstance(tensor, DTensor))
    cuts = [None if cut == 0 else cut for cut in shards.cuts_of(first, mesh)]
    part = ops._concat.default([shards.local(tensor, mesh, cuts) for tensor in tensors])
    return shards.assemble(part, like, mesh, cuts)


def _check_destination(x: Tensor) -> None:
    if not isinstance(x, DTensor):
        raise TypeError(
            "a plain tensor cannot be written in place from DTensors; "
            "distribute it, or call full_tensor() on the other arguments"
        )
    if any(placement.is_partial() for placement in x.placements):
        raise RuntimeError(
            f"a DTensor with placements {x.placements} cannot be written in place; "
            "redistribute it to Shard or Replicate first"
        )
    base = _torch_private.base_of_view(x)
    with torch.no_grad():
        if isinstance(base, DTensor) and not _torch_private.share_storage(
            x.to_local(), base.to_local()
        ):
            raise RuntimeError(
                "DTensor copied its base to make this view, as it does to index a sharded axis, "
                "so a write would never reach the base; write the base, with coordinates"
            )


def _on_meta(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_on_meta(item) for item in argument]
    if not isinstance(argument, Tensor):
        return argument
    return torch.empty_strided(
        argument.shape, argument.stride(), dtype=argument.dtype, device="meta"
    )


def _register(name: str, rule: Callable[..., Tensor | None]) -> None:
    """`rule` takes the mesh, a meta tensor like the result, and the operator's arguments."""

    def dispatch(*args: Any) -> Tensor | None:
        # A traced rule would hold this rank's offsets, but the compiler's cache on disk hands one
        # rank's graph to another (torch 2.13). Dynamo takes this exception for a graph break.
        if _torch_private.is_being_traced():
            raise NotImplementedError(
                "torch_inplace runs eagerly on DTensors; allow a graph break, or pass to_local()"
            )
        listed = args[0] if isinstance(args[0], list) else args
        tensors = [argument for argument in listed if isinstance(argument, Tensor)]
        mesh, *others = (each.device_mesh for each in tensors if isinstance(each, DTensor))
        for other in others:
            if other != mesh:
                raise RuntimeError(f"expected one device mesh, but got {mesh} and {other}")
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError("torch_inplace does not support forward-mode AD on DTensors")
        # Shards that fit on one rank may not on another, so shapes are checked whole.
        like = getattr(C.fake, name)(*map(_on_meta, args))
        if mesh.get_coordinate() is not None:
            if like is None:
                _check_destination(args[0])
            # Once each, since an embedding's output can be completed only once.
            settled = {id(each): each for each in tensors}
            settled = {key: shards.settle(each) for key, each in settled.items()}
            given = [settled.get(id(argument), argument) for argument in listed]
            return rule(mesh, like, *(given if listed is args else [given]))
        # A rank outside the mesh holds nothing.
        if like is None:
            return None
        nothing = torch.empty(0, dtype=like.dtype, requires_grad=_is_recorded(*tensors))
        return shards.assemble(nothing, like, mesh, [None] * mesh.ndim)

    _torch_private.register_subclass_rule(_LIBRARY, getattr(ops, name).default, DTensor, dispatch)


def _refuse(name: str, operator: Any) -> None:
    def refuse(*_: Any) -> None:
        raise NotImplementedError(
            f"torch_inplace.{name} does not take DTensors; pass to_local() or full_tensor()"
        )

    _torch_private.register_subclass_rule(_LIBRARY, operator.default, DTensor, refuse)


_refuse("Groups", ops._group)
for _rule in (_scatter, _scatter_, _gather, _select, _select_, _copy, _concat):
    _register(_rule.__name__, _rule)

_refuse("functional.embedding_bag", ops._embedding_bag)
_SPELLINGS = [name for name in vars(C.spellings) if name[1] != "_" and name != "_embedding_bag"]
for _name in (*torch_inplace.__all__, "_select_in_place", *_SPELLINGS):
    if _name.startswith("segment_"):
        _refuse(_name, getattr(ops, _name))
    elif (_packet := getattr(ops, _name, None)) is not None:
        # DTensor does the slicing for `split`, and cannot slice an embedding's pending output.
        _prepare = shards.settle if _name == "split" else None
        for _overload in _packet.overloads():
            _operator = getattr(_packet, _overload)
            _torch_private.decompose_before_subclass(_LIBRARY, _operator, DTensor, _prepare)
