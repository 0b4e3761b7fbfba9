"""Recognises the two sums in the gradient of a min or a max: of the ties, and of their shares.

They are matched as `find_ties` and `pull_through_ties` in csrc/ops spell them.
"""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_inplace._compiler.indexing import Index, Write
from torch_inplace._compiler.messages import messages_of
from torch_inplace._compiler.nodes import (
    CONVERT,
    RESHAPES,
    Builder,
    aten,
    constant_of,
    identity,
    is_zero,
    ours,
    same,
    value,
)


class Ties(NamedTuple):
    """The rows of `values[source]` where `of_sources[source]` ties with `of_groups[index]`."""

    values: Any  # None for ones
    of_sources: Node
    of_groups: Node
    source: Index


class _Rows(NamedTuple):
    values: Node
    source: Index


def _read(add: Builder, node: Any, like: Node, write: Write) -> _Rows | None:
    """If the node is shaped `like` that one, and holds rows that were only read."""
    found = messages_of(add, node, write.dim, write.entry_axes)
    if not (found and found.are_as_read() and same(value(node).shape, value(like).shape)):
        return None
    values = (
        add.with_rows_of(found.values, like, write.entry_axes) if write.dim == 0 else found.values
    )
    return _Rows(values, found.source)


def _name_the_same_rows(a: _Rows, b: _Rows, dim: int) -> bool:
    keys = [(identity(each.source.rows), each.source.mode == "drop") for each in (a, b)]
    return keys[0] == keys[1] and same(value(a.values).shape[dim], value(b.values).shape[dim])


def _tied(mask: Any) -> Any:
    """`a` and `b`, if the mask is `(a == b) | (a.isnan() & b.isnan())`."""
    if mask.target is not aten.bitwise_or.Tensor:
        return None
    equal, nans = mask.args
    if equal.target is not aten.eq.Tensor or nans.target is not aten.bitwise_and.Tensor:
        return None
    are_nans = [(each.target, *each.args) for each in nans.args]
    return equal.args if are_nans == [(aten.isnan.default, each) for each in equal.args] else None


def _operands(add: Builder, updates: Any, write: Write) -> tuple[Any, Any, Any] | None:
    """The shares, or "ones", and the two sides that may tie. A part that is not rows is None."""
    if updates.target is ours._segment_ties.default:
        shares, best, members, numbers, _, order, *source, _, dim, mode = updates.args
        # Its groups are the entries themselves.
        if numbers is not order or source[0] is None or dim != write.dim:
            return None
        index = Index(source[0], source[1], source[2], "drop" if source[1] else mode)
        return _Rows(shares, index), _Rows(best, index), _read(add, members, updates, write)
    counts = value(updates).dtype == torch.int32
    if updates.target is ours._select.default and is_zero(updates.args[2]):
        mask, chosen = updates.args[:2]
        shares = (
            "ones" if counts and constant_of(chosen) == 1 else _read(add, chosen, updates, write)
        )
    elif updates.target is CONVERT and counts:
        mask, shares = updates.args[0], "ones"
    else:
        return None
    tied = _tied(mask)
    return tied and (shares, *(_read(add, each, updates, write) for each in tied))


def ties_of(add: Builder, write: Write) -> Ties | None:
    updates: Any = write.updates
    while updates.target in RESHAPES and write.dim == 0 and write.entry_axes == 1:
        if not same(value(updates.args[0]).shape[:1], value(updates).shape[:1]):
            return None
        updates = updates.args[0]
    operands = (
        _operands(add, updates, write) if write.reduce == "add" and write.include_self else None
    )
    if not operands or None in operands:
        return None
    shares, *sides = operands
    if value(sides[0].values).dtype != value(sides[1].values).dtype:
        return None
    for own, other in (sides, sides[::-1]):
        if not _name_the_same_rows(own, _Rows(add.place, write.target), write.dim):
            continue
        # A dropped read gives zeros, which may tie, but then have no share.
        if shares == "ones":
            return (
                None
                if other.source.mode == "drop"
                else Ties(None, other.values, own.values, other.source)
            )
        if (write.x is None or is_zero(write.x)) and _name_the_same_rows(shares, other, write.dim):
            return Ties(shares.values, other.values, own.values, other.source)
    return None


def count_of(add: Builder, node: Any) -> tuple[Write, Ties] | None:
    """For the `_segment_ties` that counts the ties of a segment function."""
    ones, members, best, rows, offsets, order, source, *_, dim, mode = node.args
    write = Write(None, members, "add", True, dim, Index(rows, offsets, order, mode), 1)
    read = (
        _read(add, members, members, write) if source is None and constant_of(ones) == 1 else None
    )
    return (
        (write, Ties(None, read.values, best, read.source))
        if read and read.source.mode != "drop"
        else None
    )
