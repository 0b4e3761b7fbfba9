"""Works out which rows a write's updates were read from, so that they need not be listed."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_inplace._compiler.indexing import Index, read_of
from torch_inplace._compiler.nodes import (
    CONVERT,
    COPIES,
    RESHAPES,
    Builder,
    aten,
    is_tensor,
    likely,
    ours,
    same,
    value,
)

# With numbers for their other operands, these give the same bits before a read as after it.
_PRODUCTS = {aten.mul.Tensor, aten.mul.Scalar}
_EXACT = _PRODUCTS | {aten.neg.default, aten.abs.default, aten.relu.default, aten.div.Tensor}
# How far back from a write its read is looked for.
_MOST_STEPS = 12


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


def messages_of(
    add: Builder,
    node: Any,
    dim: int,
    entry_axes: int = 1,
    steps: int = _MOST_STEPS,
    weighs: bool = True,
) -> Messages | None:
    """For a node whose entries lie along this many axes, from `dim` on."""

    def before(operand: Any, axes: int = entry_axes, weighs: bool = weighs) -> Messages | None:
        return messages_of(add, operand, dim, axes, steps - 1, weighs)

    if not steps or not is_tensor(node) or not value(node).is_floating_point():
        return None
    if read := read_of(add, node):
        fits = (read.dim, read.entry_axes) == (dim, entry_axes)
        return Messages(read.values, read.source, value(node).dtype) if fits else None
    is_view = node.target in (aten.expand.default, *RESHAPES)
    if is_view and same(value(node).shape, value(node.args[0]).shape):
        return before(node.args[0])
    if node.target in RESHAPES and dim == 0:
        entries, shape = math.prod(value(node).shape[:entry_axes]), value(node.args[0]).shape
        fitting = (n for n in range(1, len(shape) + 1) if same(math.prod(shape[:n]), entries))
        return next(filter(None, (before(node.args[0], n) for n in fitting)), None)
    if node.target is aten.mul.Tensor and all(map(is_tensor, node.args)):
        for rows, weights in (node.args, node.args[::-1]) if weighs else ():
            if same(value(rows).shape, value(node).shape) and (inner := before(rows, weighs=False)):
                return _weighted(add, node, inner, weights, dim, entry_axes)
        return None
    if node.target not in {CONVERT, *COPIES, *_EXACT} or any(map(is_tensor, node.args[1:])):
        return None
    inner = before(node.args[0])
    return inner and _followed_by(add, node, inner, dim, entry_axes)


def _followed_by(
    add: Builder, step: Any, inner: Messages, dim: int, entry_axes: int
) -> Messages | None:
    """For a step whose other operands are numbers."""
    dtype, is_move = value(step).dtype, step.target not in _EXACT
    if (
        inner.are_as_read()
        and inner.outnumber_rows(dim)
        and (is_move or inner.source.mode != "drop")
    ):
        source = inner.source
        if step.target is ours._copy.default:
            source = source._replace(rows=add(step.target, source.rows))
        return Messages(add(step.target, inner.values, *step.args[1:]), source, dtype)
    if step.target in _PRODUCTS and dtype.itemsize > 2 and entry_axes == 1:
        weight = add(aten.full.default, [], step.args[1], dtype=dtype, device=value(step).device)
        return _weighted(add, step, inner, weight, dim, entry_axes)
    is_rounded = inner.dtype != value(inner.weights or inner.values).dtype
    if step.target is CONVERT and not is_rounded:
        return inner._replace(dtype=dtype)
    return inner if step.target is aten.clone.default else None


def _weighted(
    add: Builder, product: Node, inner: Messages, weights: Any, dim: int, entry_axes: int
) -> Messages | None:
    shape, dtype = value(product).shape, value(product).dtype
    if inner.weights or value(weights).device != value(product).device:
        return None
    # The fused call converts the values but once, and must lose nothing by it.
    steps = value(inner.values).dtype, inner.dtype, dtype
    if any(torch.promote_types(a, b) != b for a, b in itertools.pairwise(steps)):
        return None
    while weights.target is aten.expand.default:
        weights = weights.args[0]
    if value(weights).dtype != dtype:
        # PyTorch would not round a lone weight to 16 bits before it multiplies.
        if dtype.itemsize == 2 and same(value(weights).numel(), 1):
            return None
        weights = add(CONVERT, weights, dtype)
    while value(weights).dim() < len(shape):
        weights = add(aten.unsqueeze.default, weights, 0)
    if entry_axes > 1:
        if not same(value(weights).shape[:entry_axes], shape[:entry_axes]):
            return None
        weights = add(aten.reshape.default, weights, [-1, *add.sizes(weights, entry_axes)])
    values = add.with_rows_of(inner.values, product, entry_axes) if dim == 0 else inner.values
    if (
        same(value(weights).shape[dim], 1)
        and inner.outnumber_rows(dim)
        and inner.source.mode != "drop"
    ):
        return Messages(add(aten.mul.Tensor, values, weights), inner.source, dtype)
    return Messages(values, inner.source, dtype, weights)
