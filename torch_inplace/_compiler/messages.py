"""Works out which rows a write's updates were read from, so that they need not be listed."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_inplace._compiler.indexing import Index, Write, read_of
from torch_inplace._compiler.nodes import (
    CONVERT,
    COPIES,
    RESHAPES,
    Builder,
    aten,
    constant_of,
    identity,
    is_zero,
    likely,
    ours,
    same,
    value,
)

# With numbers for their other operands, these give the same bits before a read as after it.
_EXACT = {aten.neg.default, aten.abs.default, aten.relu.default, aten.mul.Tensor, aten.div.Tensor}


class Messages(NamedTuple):
    """`values[source] * weights`, rounded to `dtype`. A row may since have been reshaped."""

    values: Any
    source: Index
    dtype: torch.dtype
    weights: Any = None

    def are_as_read(self) -> bool:
        return self.weights is None and self.dtype == value(self.values).dtype

    def outnumber_rows(self, dim: int) -> bool:
        return likely(value(self.source.rows).shape[0]) >= likely(value(self.values).shape[dim])


def messages_of(add: Builder, node: Any, dim: int, entry_axes: int = 1) -> Messages | None:
    """For a node whose entries lie along this many axes, from `dim` on."""
    if not value(node).is_floating_point():
        return None
    if read := read_of(add, node):
        fits = (read.dim, read.entry_axes) == (dim, entry_axes)
        return Messages(read.values, read.source, value(node).dtype) if fits else None
    is_view = node.target in (aten.expand.default, *RESHAPES)
    if is_view and same(value(node).shape, value(node.args[0]).shape):
        return messages_of(add, node.args[0], dim, entry_axes)
    if node.target in RESHAPES and dim == 0:
        entries, before = math.prod(value(node).shape[:entry_axes]), value(node.args[0]).shape
        fitting = (n for n in range(1, len(before) + 1) if same(math.prod(before[:n]), entries))
        return next(filter(None, (messages_of(add, node.args[0], 0, n) for n in fitting)), None)
    if node.target is aten.mul.Tensor and all(isinstance(each, Node) for each in node.args):
        orders = (
            _weighted(add, node, a, b, dim, entry_axes) for a, b in (node.args, node.args[::-1])
        )
        return next(filter(None, orders), None)
    is_move = node.target in (CONVERT, *COPIES)
    if not (is_move or node.target in _EXACT) or node.all_input_nodes != [node.args[0]]:
        return None
    if node.args[0] in node.args[1:] or not (
        inner := messages_of(add, node.args[0], dim, entry_axes)
    ):
        return None
    if (
        inner.are_as_read()
        and inner.outnumber_rows(dim)
        and (is_move or inner.source.mode != "drop")
    ):
        source = inner.source
        if node.target is ours._copy.default:
            source = source._replace(rows=add(node.target, source.rows))
        return Messages(add(node.target, inner.values, *node.args[1:]), source, value(node).dtype)
    is_rounded = inner.dtype != value(inner.weights or inner.values).dtype
    if node.target is CONVERT and not is_rounded:
        return inner._replace(dtype=value(node).dtype)
    return inner if node.target is aten.clone.default else None


def _weighted(
    add: Builder, product: Node, rows: Any, weights: Any, dim: int, entry_axes: int
) -> Messages | None:
    shape, dtype = value(product).shape, value(product).dtype
    if not all(isinstance(value(each), torch.Tensor) for each in (rows, weights)):
        return None
    if not same(value(rows).shape, shape) or value(weights).device != value(rows).device:
        return None
    inner = messages_of(add, rows, dim, entry_axes)
    if not inner or inner.weights:
        return None
    # The fused call converts the values but once, and must lose nothing by it.
    steps = value(inner.values).dtype, inner.dtype, dtype
    if any(torch.promote_types(a, b) != b for a, b in itertools.pairwise(steps)):
        return None
    while weights.target is aten.expand.default:
        weights = weights.args[0]
    while value(weights).dim() < len(shape):
        weights = add(aten.unsqueeze.default, weights, 0)
    if entry_axes > 1:
        if not same(value(weights).shape[:entry_axes], shape[:entry_axes]):
            return None
        weights = add(aten.reshape.default, weights, [-1, *add.sizes(weights, entry_axes)])
    if value(weights).dtype != dtype:
        # PyTorch would not round a wider 0-d weight before it multiplies.
        if torch.promote_types(value(weights).dtype, dtype) != dtype:
            return None
        weights = add(CONVERT, weights, dtype)
    values = add.with_rows_of(inner.values, product, entry_axes) if dim == 0 else inner.values
    if (
        same(value(weights).shape[dim], 1)
        and inner.outnumber_rows(dim)
        and inner.source.mode != "drop"
    ):
        return Messages(add(aten.mul.Tensor, values, weights), inner.source, dtype)
    return Messages(values, inner.source, dtype, weights)


class Ties(NamedTuple):
    """The rows of `values[source]` where `of_sources[source]` ties with `of_groups[index]`."""

    values: Any  # None for ones
    of_sources: Node
    of_groups: Node
    source: Index


def _tied(mask: Any) -> tuple[Node, Node] | None:
    """`a` and `b`, if the mask is `(a == b) | (a.isnan() & b.isnan())`, as in `find_ties`."""
    if mask.target is not aten.bitwise_or.Tensor:
        return None
    equal, nans = mask.args
    if equal.target is not aten.eq.Tensor or nans.target is not aten.bitwise_and.Tensor:
        return None
    are_nans = [(each.target, *each.args) for each in nans.args]
    return equal.args if are_nans == [(aten.isnan.default, each) for each in equal.args] else None


def ties_of(add: Builder, write: Write) -> Ties | None:
    """For the two sums in the gradient of a min or a max: of the ties, and of their shares."""
    updates: Any = write.updates
    counts = value(updates).dtype == torch.int32
    if updates.target is ours._select.default and is_zero(updates.args[2]):
        mask, chosen = updates.args[:2]
        if counts and constant_of(chosen) != 1:
            return None
    elif updates.target is CONVERT and counts:
        mask, chosen = updates.args[0], None
    else:
        return None
    if not (tied := _tied(mask)) or write.reduce != "add" or not write.include_self:
        return None

    def read(node: Node) -> Any:
        found = messages_of(add, node, write.dim, write.entry_axes)
        fits = found and found.are_as_read() and same(value(node).shape, value(updates).shape)
        keeps_rows = found and value(found.values).dim() == value(add.place).dim()
        return found if fits and keeps_rows else None

    def key(index: Index, values: Node) -> Any:
        return identity(index.rows), index.mode == "drop", str(value(values).shape)

    first, second = map(read, tied)
    if not (first and second and first.dtype == second.dtype):
        return None
    for own, other in [(first, second), (second, first)]:
        if key(own.source, own.values) != key(write.target, add.place):
            continue
        # A dropped read gives zeros, which may tie, but then have no share.
        if counts and other.source.mode != "drop":
            return Ties(None, other.values, own.values, other.source)
        shares = None if counts or not (write.x is None or is_zero(write.x)) else read(chosen)
        if shares and key(shares.source, shares.values) == key(other.source, other.values):
            return Ties(shares.values, other.values, own.values, other.source)
    return None
