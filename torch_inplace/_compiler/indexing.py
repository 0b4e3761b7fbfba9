"""Recognises reads and reductions of whole rows in a graph, however they are spelled."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_inplace._compiler.nodes import (
    COPIES,
    RESHAPES,
    Builder,
    aten,
    ours,
    same,
    value,
)
from torch_inplace._torch_private import all_arguments

NOT_A_REDUCTION = "it is not a sum, mean, min or max"
NOT_BY_ROWS = "its index and its updates do not list whole rows"
_REDUCTIONS = {"sum": "add", "amin": "min", "amax": "max"}


class Index(NamedTuple):
    """A vector of row numbers, as the fused operators take it."""

    rows: Any
    offsets: Any = None  # these two are a Groups'
    order: Any = None
    mode: str = "assert"
    from_end: bool = False


class Read(NamedTuple):
    values: Node
    dim: int
    source: Index
    entry_axes: int  # of the result, from `dim` on


class Write(NamedTuple):
    x: Any  # None if the rows that no update reaches are zero
    updates: Node
    reduce: str
    include_self: bool
    dim: int
    target: Index
    entry_axes: int


def _vector_along(add: Builder, index: Any, axis: int) -> Node | None:
    """The vector that an index for each element repeats along all its other axes."""
    shape, target = value(index).shape, index.target
    others = [at for at, size in enumerate(shape) if at != axis and not same(size, 1)]
    if target in (aten.expand.default, aten.repeat.default, aten.slice.Tensor, *COPIES):
        source = value(index.args[0]).shape
        at = axis - len(shape) + len(source)
        if at >= 0 and same(source[at], shape[axis]):
            vector = _vector_along(add, index.args[0], at)
            # Our copy is what lets the caller change the index before the backward pass.
            return add(target, vector) if vector and target is ours._copy.default else vector
    if target is aten.remainder.Scalar and others:  # as in take_along_dim
        vector = _vector_along(add, index.args[0], axis)
        return vector and add(target, vector, index.args[1])
    if not others:
        while index.target in RESHAPES:
            index = index.args[0]
        return index if value(index).dim() == 1 else add(aten.reshape.default, index, [-1])
    # An input's strides are guarded.
    if index.op == "placeholder" and all(same(value(index).stride(at), 0) for at in others):
        for at in reversed(range(len(shape))):
            index = index if at == axis else add(aten.select.int, index, at, 0)
        return index  # type: ignore[no-any-return]
    return None


def _rows(add: Builder, x: Any, dim: int, index: Index, along: bool = False) -> Any:
    """`dim` from the front, the index as a vector, and the axes that it had. Or else None."""
    rows, shape = value(index.rows), value(x).shape
    is_usual = rows.dtype in (torch.int32, torch.int64) and rows.device == value(x).device
    if not (is_usual and rows.dim() and shape) or any(same(n, 0) for n in (*shape, *rows.shape)):
        return None
    dim %= len(shape)
    if along:
        is_whole = all(same(n, shape[at]) for at, n in enumerate(rows.shape) if at != dim)
        vector = _vector_along(add, index.rows, dim) if is_whole else None
        return vector and (dim, index._replace(rows=vector), 1)
    if rows.dim() > 1 and dim == 0:
        return dim, index._replace(rows=add(aten.reshape.default, index.rows, [-1])), rows.dim()
    if rows.dim() > 1:
        return None
    return dim, index._replace(rows=_vector_along(add, index.rows, 0)), 1


def _by_tuple(add: Builder, x: Node, indices: list[Any]) -> Any:
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    if len(given) != 1:
        return None
    return _rows(add, x, given[0][0], Index(given[0][1], from_end=True))


def by_address(add: Builder, x: Node, address: list[Any]) -> Any:
    rows, _, dim, batch_dims, coords, mode, offsets, order, along, from_end = address
    if rows is None or batch_dims or (coords and not same(value(rows).shape[-1], 1)):
        return None
    rows = add(aten.squeeze.dim, rows, -1) if coords else rows
    from_end = not (along or coords) if from_end is None else from_end
    return _rows(add, x, dim, Index(rows, offsets, order, mode, from_end), along)


def read_of(add: Builder, node: Node) -> Read | None:
    target, place = node.target, None
    if target in (aten.index.Tensor, aten._unsafe_index.Tensor):
        place = _by_tuple(add, *all_arguments(node))
    elif target in (aten.index_select.default, aten.gather.default):
        x, dim, rows = all_arguments(node)[:3]
        place = _rows(add, x, dim, Index(rows), along=target is aten.gather.default)
    elif target is aten.embedding.default:
        x, rows = all_arguments(node)[:2]
        place = _rows(add, x, 0, Index(rows))
    elif target is ours._gather.default:
        x, fill, *address = all_arguments(node)
        place = by_address(add, x, address) if repr(fill) in ("0", "0.0") else None
    return place and Read(node.all_input_nodes[0], *place)


def _write_of_ours(add: Builder, node: Node) -> Write | str:
    if node.target is ours._segment_reduce.default:
        updates, weights, reduce, rows, offsets, order, source, *_, dim, mode = all_arguments(node)
        place = _rows(add, node, dim, Index(rows, offsets, order, mode))
        is_plain = place and weights is None and source is None
        return Write(None, updates, reduce, False, *place) if is_plain else NOT_BY_ROWS
    x, *args = all_arguments(node)
    if node.target is ours._scatter_view.default:
        _, size, stride, offset, *args = args
        sizes = [value(each) if isinstance(each, Node) else each for each in (*size, *stride)]
        if offset != 0 or not same(sizes, [*value(x).shape, *value(node).stride()]):
            return NOT_BY_ROWS
    updates, reduce, *address = args
    place, functor = by_address(add, x, address), reduce.removeprefix("fresh_")
    return Write(x, updates, functor, functor == reduce, *place) if place else NOT_BY_ROWS


def _write_of_atens(add: Builder, node: Node) -> Write | str:
    target, reduce, include_self = node.target, "add", True
    x, *args = all_arguments(node)
    if target is aten.embedding_dense_backward.default:
        rows, _, padding, scales = args
        if scales:
            return "it scales by frequency"
        if padding >= 0:
            rows = add(
                aten.where.self,
                add(aten.eq.Scalar, rows, padding),
                add(aten.full.default, [], -1, dtype=value(rows).dtype, device=value(rows).device),
                rows,
            )
        place = _rows(add, node, 0, Index(rows, mode="drop"))
        return Write(None, x, reduce, True, *place) if place else NOT_BY_ROWS
    if target in (aten.index_put.default, aten._unsafe_index_put.default):
        indices, updates, accumulates = args
        place, reduce = _by_tuple(add, x, indices), "add" if accumulates else "update"
    else:
        dim, rows, updates, *options = args
        along = target not in (aten.index_add.default, aten.index_reduce.default)
        place = _rows(add, x, dim, Index(rows), along)
        if target is aten.index_add.default and options != [1]:
            if value(node).dtype not in (torch.float32, torch.float64):
                return "it has an alpha, and not 32 or 64 bits"
            updates = add(aten.mul.Tensor, updates, options[0])
        if target is not aten.index_add.default and options:
            reduce, include_self = options[0], all(options[1:])
    return Write(x, updates, reduce, include_self, *place) if place else NOT_BY_ROWS


_OF_OURS = {ours._scatter.default, ours._scatter_view.default, ours._segment_reduce.default}
WRITES = _OF_OURS | {
    aten.embedding_dense_backward.default,
    aten.index_add.default,
    aten.index_put.default,
    aten._unsafe_index_put.default,
    aten.index_reduce.default,
    aten.scatter.reduce,
    aten.scatter_add.default,
    aten.scatter_reduce.two,
}


def write_of(add: Builder, node: Node) -> Write | str:
    """For one of WRITES. A string says why it is no reduction of rows."""
    write = (_write_of_ours if node.target in _OF_OURS else _write_of_atens)(add, node)
    if isinstance(write, str):
        return write
    reduce = _REDUCTIONS.get(write.reduce, write.reduce)
    if reduce not in ("add", "mean", "min", "max"):
        return NOT_A_REDUCTION
    dim, listed, shape = write.dim, value(write.updates).shape, value(node).shape
    after = dim + write.entry_axes
    is_listed = (
        len(listed) >= after
        and same([*listed[:dim], *listed[after:]], [*shape[:dim], *shape[dim + 1 :]])
        and same(math.prod(listed[dim:after]), value(write.target.rows).shape[0])
    )
    return write._replace(reduce=reduce) if is_listed else NOT_BY_ROWS
