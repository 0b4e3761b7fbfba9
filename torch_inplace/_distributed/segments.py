"""The rules for the operators on segments.

A rank reduces whole groups, in order, so the bits are one process's. It needs every member for
that, but only in its own columns.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from torch_inplace._distributed import rules, shards
from torch_inplace._extension import ops


def _whole(mesh: DeviceMesh, arguments: Any) -> list[Any]:
    return [shards.local(each, mesh) if isinstance(each, Tensor) else each for each in arguments]


def _rows_that_are_read(
    mesh: DeviceMesh, values: Tensor, edges: list[Any]
) -> tuple[Tensor, list[Any]]:
    """Each of them once, and edges whose source counts among those."""
    *index, source, source_offsets, _, size, dim, mode = edges
    count = values.shape[dim]
    # With no columns, this only checks the indices, and so every rank raises alike.
    ops._segment_reduce.default(source.new_empty(count, 0), None, "add", *edges[:-2], 0, mode)
    source = source.long() % count if mode == "wrap" and source_offsets is None else source.long()
    is_read = (source >= 0) & (source < count)
    named, numbers = source[is_read].unique(return_inverse=True)
    source = torch.full_like(source, -1).masked_scatter(is_read, numbers)
    shape = [len(named) if axis == dim else n for axis, n in enumerate(values.shape)]
    like = torch.empty(shape, dtype=values.dtype, device="meta")
    rows = rules.gather(mesh, like, values, 0, named, None, dim, 0, False, "wrap")
    kept = ops._group.default(source, len(named), "drop")
    return rows, [*index, *kept, size, dim, mode]


def _local(mesh: DeviceMesh, values: Tensor, given: Any) -> tuple[Tensor, shards.Cuts, list[Any]]:
    """This rank's values, the cuts that are left, and the edges."""
    edges = _whole(mesh, given)
    dim = edges[-2] = edges[-2] % values.dim()
    if dim in shards.cuts_of(values, mesh) and edges[3] is not None:
        values, edges = _rows_that_are_read(mesh, values, edges)
    cuts = [None if cut == dim else cut for cut in shards.cuts_of(values, mesh)]
    return _saved(shards.local(values, mesh, cuts)), cuts, edges


def _saved(part: Tensor) -> Tensor:
    """Autograd may save it, and would not notice a later write through the DTensor."""
    return part.clone() if rules.is_recorded(part) else part


def segment_reduce(
    mesh: DeviceMesh, like: Tensor, values: Tensor, weights: Tensor | None, reduce: str, *given: Any
) -> Tensor:
    part, cuts, edges = _local(mesh, values, given)
    if weights is not None:
        heads = [cut if cut in range(weights.dim()) else None for cut in cuts]
        weights = shards.local(weights, mesh, heads, cuts)
        if rules.is_recorded(part, weights):
            part, weights = (
                each if each.requires_grad else each.clone() for each in (part, _saved(weights))
            )
    result = ops._segment_reduce.default(part, weights, reduce, *edges)
    return shards.assemble(result, like, mesh, cuts)


def segment_softmax(
    mesh: DeviceMesh, like: Tensor, values: Tensor, logsumexp: bool, *given: Any
) -> Tensor:
    part, cuts, edges = _local(mesh, values, given)
    result = shards.assemble(
        ops._segment_softmax.default(part, logsumexp, *edges), like, mesh, cuts
    )
    return result if logsumexp else shards.recut(result, shards.cuts_of(values, mesh))


def group_offsets(offsets: Any, *rest: Any) -> Any:
    """The grouping is plain, and so counts as replicated."""
    return ops._group_offsets.default(offsets.full_tensor(), *rest)
