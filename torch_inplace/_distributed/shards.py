"""Takes DTensors apart into this rank's plain tensors, and puts results together, differentiably.

A tensor that is no DTensor counts as replicated.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

# For each axis of a mesh, the axis of the tensor that it cuts, or None.
Cuts = Sequence[int | None]


def _placements(cuts: Cuts) -> tuple[Any, ...]:
    return tuple(Replicate() if axis is None else Shard(axis) for axis in cuts)


def cuts_of(tensor: Tensor, mesh: DeviceMesh) -> Cuts:
    """Pending sums count as replicated, which is what using them makes them."""
    if not isinstance(tensor, DTensor):
        return [None] * mesh.ndim
    for placement in tensor.placements:
        if not (type(placement) in (Shard, Replicate) or placement.is_partial()):
            raise NotImplementedError(
                f"torch_inplace has no rule for the placement {placement!r}; "
                "redistribute the tensor to Shard or Replicate"
            )
    return [p.dim % tensor.dim() if isinstance(p, Shard) else None for p in tensor.placements]


def complete(tensor: Tensor) -> Tensor:
    """Completes pending results other than plain sums: a mean, a maximum, an embedding's rows.

    DTensor cannot hand those a gradient that is itself a pending sum, as `local` makes it.
    """
    if not isinstance(tensor, DTensor):
        return tensor
    placements = tuple(
        Replicate() if p.is_partial() and (type(p), p) != (Partial, Partial()) else p
        for p in tensor.placements
    )
    if placements == tensor.placements:
        return tensor
    # The second step moves nothing, but its backward pass completes the gradient for the first.
    return tensor.redistribute(placements=placements).redistribute(placements=placements)


def span(mesh: DeviceMesh, cuts: Cuts, axis: int, size: int) -> tuple[int, int]:
    """Where this rank's part of an axis starts, and its length. Shard cuts as torch.chunk does."""
    start, coordinate = 0, mesh.get_coordinate() or ()
    for mesh_axis, cut in enumerate(cuts):
        if cut == axis:
            chunk = -(-size // mesh.size(mesh_axis))
            before = min(chunk * coordinate[mesh_axis], size)
            start, size = start + before, min(chunk, size - before)
    return start, size


def local(tensor: Tensor, mesh: DeviceMesh, cuts: Cuts = (), work: Cuts = ()) -> Tensor:
    """This rank's part of the tensor, by default all of it.

    `work` is how the call is divided. Ranks that use one value for different work each find a part
    of its gradient.
    """
    cuts, work = cuts or [None] * mesh.ndim, work or [None] * mesh.ndim
    if not isinstance(tensor, DTensor):
        if not tensor.requires_grad:
            for axis in {cut for cut in cuts if cut is not None}:
                tensor = tensor.narrow(axis, *span(mesh, cuts, axis, tensor.shape[axis]))
            return tensor
        tensor = DTensor.from_local(tensor, mesh)
    placements = _placements(cuts)
    if tensor.placements != placements:
        tensor = tensor.redistribute(mesh, placements)
    gradient = [
        Partial() if cut is None and share is not None else placement
        for placement, cut, share in zip(placements, cuts, work, strict=True)
    ]
    part = tensor.to_local(grad_placements=gradient)
    expected = [span(mesh, cuts, axis, size)[1] for axis, size in enumerate(tensor.shape)]
    if list(part.shape) != expected:
        raise ValueError(
            f"a DTensor of shape {list(tensor.shape)} with placements {placements} should have "
            f"shape {expected} on this rank, not {list(part.shape)}; cut it as torch.chunk does"
        )
    return part


class _Merge(torch.autograd.Function):
    """Joins tensors in which each element is zero on all ranks but one."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, mesh: DeviceMesh, across: Sequence[bool]) -> Tensor:
        if not any(across) or part.numel() == 0:
            return part
        # Summing bytes serves every dtype, and keeps the sign of zero and the bits of NaN.
        bits = part.contiguous().view(-1).view(torch.uint8)
        pending = [Partial() if merged else Replicate() for merged in across]
        total = DTensor.from_local(bits, mesh, pending).full_tensor()
        return total.view(part.dtype).view(part.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # DTensor's own from_local and to_local would leave terms out of a second derivative.
        if torch.is_grad_enabled():
            raise NotImplementedError("torch_inplace does not support create_graph on DTensors")
        return gradient, None, None


def assemble(
    part: Tensor, like: Tensor, mesh: DeviceMesh, cuts: Cuts, merged: Sequence[bool] = ()
) -> DTensor:
    """The DTensor, shaped `like`, that has this part here. See `_Merge` for `merged` mesh axes."""
    part = _Merge.apply(part, mesh, merged)
    return DTensor.from_local(part, mesh, _placements(cuts), shape=like.shape, stride=like.stride())


def recut(tensor: DTensor, cuts: Cuts) -> DTensor:
    placements = _placements(cuts)
    return tensor if tensor.placements == placements else tensor.redistribute(placements=placements)
