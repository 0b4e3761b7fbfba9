"""Importing this module lets the functions take DTensors, or refuse them by name.

Each rule runs the ordinary operator on this rank's shard. Every rank sees and checks all the
indices, so all of them refuse a bad one without having to agree on it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.distributed.tensor import DTensor

import torch_inplace
from torch_inplace import _torch_private
from torch_inplace._api.spelling import SPELLINGS
from torch_inplace._distributed import rules, segments, shards
from torch_inplace._extension import C, ops

__all__: list[str] = []

_LIBRARY = torch.library.Library("torch_inplace", "FRAGMENT")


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
            completed = {id(each): each for each in tensors}
            completed = {key: shards.complete(each) for key, each in completed.items()}
            given = [completed.get(id(argument), argument) for argument in listed]
            return rule(mesh, like, *(given if listed is args else [given]))
        # A rank outside the mesh holds nothing.
        if like is None:
            return None
        nothing = torch.empty(0, dtype=like.dtype, requires_grad=rules.is_recorded(*tensors))
        return shards.assemble(nothing, like, mesh, [None] * mesh.ndim)

    _torch_private.register_subclass_rule(_LIBRARY, getattr(ops, name).default, DTensor, dispatch)


def _refuse_groups(*_: Any) -> None:
    raise NotImplementedError(
        "torch_inplace.Groups does not take DTensors; pass to_local() or full_tensor()"
    )


_torch_private.register_subclass_rule(_LIBRARY, ops._group.default, DTensor, _refuse_groups)
_torch_private.register_subclass_rule(
    _LIBRARY, ops._group_offsets.default, DTensor, segments.group_offsets
)
for _rule in (
    rules.scatter,
    rules.scatter_,
    rules.gather,
    rules.select,
    rules.select_,
    rules.copy,
    rules.concat,
    segments.segment_reduce,
    segments.segment_softmax,
):
    _register(f"_{_rule.__name__}", _rule)


def _split(call: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """DTensor does the slicing, and cannot slice an embedding's pending output."""
    return call(shards.complete(x), *args)


def _take_along_dim(
    call: Callable[..., Any], x: Tensor, indices: Tensor, dim: Any, bounds: str
) -> Any:
    if dim is None:
        raise NotImplementedError("take_along_dim needs a dim for DTensors; or pass full_tensor()")
    return call(x, indices, dim, bounds)


_AROUND: dict[str, Any] = {"split": [_split], "_take_along_dim": [_take_along_dim]}
_OTHERS = ["_select_in_place", "_torch_scatter", "_torch_scatter_"]
for _name in [*torch_inplace.__all__, *SPELLINGS, *_OTHERS]:
    for _overload in getattr(ops, _name).overloads() if hasattr(ops, _name) else ():
        _operator = getattr(getattr(ops, _name), _overload)
        _torch_private.decompose_before_subclass(
            _LIBRARY, _operator, DTensor, *_AROUND.get(_name, ())
        )
