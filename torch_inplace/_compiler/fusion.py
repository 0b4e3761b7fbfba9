"""Turns a read of rows, a multiplication and an indexed reduction into one call of ours.

It works on the graph that holds both passes, so each index is grouped once for them all. The
operators are defined in csrc/ops/enable/fused.cpp.
"""

import collections
import math
import operator
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node

from torch_inplace._compiler import aliases, indexing
from torch_inplace._compiler.indexing import Index, Write
from torch_inplace._compiler.messages import Messages, messages_of
from torch_inplace._compiler.nodes import (
    CONVERT,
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
from torch_inplace._compiler.ties import Ties, count_of, ties_of
from torch_inplace._torch_private import all_arguments

_enabled: Any = torch.ops.torch_inplace_enabled
_REASON = "torch_inplace_unfused"
_LARGE = 1 << 16  # elements
# The CPU's kernels take narrower rows in the order of the entries, and need no grouping.
_GROUPED_ROW_BYTES = 128


def why_unfused(node: Node, updates: Any) -> str:
    """What the log says of a write that `fuse` left. It says nothing of a small one."""
    is_large = isinstance(updates, Node) and likely(value(updates).numel()) >= _LARGE
    return node.meta.get(_REASON, indexing.NOT_A_REDUCTION) if is_large else ""


class _Groupings:
    """Groups an index ahead of its first write, if several share it."""

    def __init__(self, add: Builder, nodes: list[Node]) -> None:
        self._add = add
        self._made: dict[Any, Index] = {}
        self._uses: dict[Any, list[tuple[Index, bool]]] = collections.defaultdict(list)
        for add.place in nodes:
            write, result = indexing.write_of(add, add.place), value(add.place)
            if isinstance(write, Write) and write.target.offsets is None:
                row = [likely(n) for axis, n in enumerate(result.shape) if axis > write.dim]
                is_wide = math.prod(row) * result.itemsize >= _GROUPED_ROW_BYTES
                self._uses[self._key(write)].append((write.target, is_wide or not result.is_cpu))

    def _key(self, write: Write) -> Any:
        size = str(value(self._add.place).shape[write.dim])
        return identity(write.target.rows), size, write.target.mode == "drop"

    def are_shared(self, write: Write) -> bool:
        uses = self._uses.get(self._key(write), [])
        return len(uses) > 1 and any(sorts for _, sorts in uses)

    def index_of(self, write: Write) -> Index:
        key, add = self._key(write), self._add
        if not self.are_shared(write):
            return write.target
        if key not in self._made or self._made[key].rows > add.place:
            # All modes but "drop" agree on the indices that the strictest accepts.
            indices = (index for index, _ in self._uses[key])
            strictest = min(indices, key=lambda index: (index.mode == "wrap", index.from_end))
            size = add.size(add.place, write.dim)
            parts = add(_enabled.group.default, write.target.rows, size, *strictest[3:])
            keys, offsets, order = (add(operator.getitem, parts, at) for at in range(3))
            self._made[key] = Index(keys, offsets, order)
        return self._made[key]


def _is_overwritten_meanwhile(values: Node, write: Node) -> bool:
    """A later read of it would then keep that other write from being done in place."""
    return any(
        reader < write
        and reader.target in indexing.WRITES | {aten.copy.default}
        and reader.args[0] is view
        for reader, view in aliases.reads_of(aliases.base_of(values))
    )


def _reduced(
    add: Builder, write: Write, index: Index, messages: Messages, reason: str = ""
) -> Node:
    node, values = add.place, messages.values
    if write.dim == 0 and messages.weights is None:
        values = add.with_rows_of(values, node)
    args = (
        values,
        messages.weights,
        # By name, since the packages of torch 2.11 hand a kernel the wrong dtype.
        str(messages.dtype).removeprefix("torch."),
        write.reduce,
        write.dim,
        *index,
        *messages.source,
    )
    if _starts_from_nothing(write):
        result = add(_enabled.fused_reduce.default, *args, add.size(node, write.dim), reason)
    else:
        x = add.with_rows_of(write.x, values) if write.dim == 0 else write.x
        result = add(_enabled.fused_write.default, x, *args, write.include_self)
    return add.with_rows_of(result, node)


def _summed(add: Builder, write: Write, groupings: _Groupings, ties: Ties) -> Node:
    index = groupings.index_of(write)
    return add(_enabled.fused_ties.default, *ties[:3], write.dim, *index, *ties.source)


def _starts_from_nothing(write: Write) -> bool:
    return write.x is None or (
        is_zero(write.x) and (write.reduce == "add" or not write.include_self)
    )


def _fused(add: Builder, groupings: _Groupings) -> Node | str:
    """What takes the place of a write, or else the reason why nothing does."""
    node = add.place
    write, dtype = indexing.write_of(add, node), value(node).dtype
    if isinstance(write, str):
        return write
    if not is_contiguous_or_false(value(node)):
        return "its result is not contiguous"
    if ties := ties_of(add, write):
        sums = add.with_rows_of(_summed(add, write, groupings, ties), node)
        return sums if ties.values or not write.x else add(aten.add.Tensor, sums, write.x)
    if not dtype.is_floating_point or dtype.itemsize < 2 or value(write.updates).dtype != dtype:
        return "it is not in one floating dtype"
    messages = messages_of(add, write.updates, write.dim, write.entry_axes)
    if not messages:
        reason = "its updates are not rows that were read, times at most one weight"
    elif not messages.outnumber_rows(write.dim) and _is_overwritten_meanwhile(
        messages.values, node
    ):
        reason = "the rows that it reads are overwritten meanwhile"
    else:
        return _reduced(add, write, groupings.index_of(write), messages)
    if write.entry_axes > 1 or not (_starts_from_nothing(write) and groupings.are_shared(write)):
        return reason
    node.meta[_REASON] = reason
    listed = Messages(write.updates, Index(None), dtype)
    return _reduced(add, write, groupings.index_of(write), listed, why_unfused(node, write.updates))


def _narrow_marks(add: Builder) -> None:
    """Marking or counting the rows that an index names takes one column, and not them all."""
    x, number, reduce, *address = all_arguments(add.place)
    if value(number).dim() or not address[-2] or (start := constant_of(x)) is None:
        return
    if not (place := indexing.by_address(add, x, address)):
        return
    dim, index, _ = place
    sizes = add.sizes(x)
    shape = [size if axis == dim else 1 for axis, size in enumerate(sizes)]
    column = add(aten.full.default, shape, start, dtype=value(x).dtype, device=value(x).device)
    rows = index.rows, None, dim, 0, False, index.mode, None, None, False, index.from_end
    marks = add(ours._scatter.default, column, number, reduce, *rows)
    whole = add(aten.clone.default, add(aten.expand.default, marks, sizes))
    if same(value(whole).stride(), value(add.place).stride()):
        add.replace(whole)


def fuse(graph: Graph) -> None:
    if not any(node.target in indexing.WRITES for node in graph.nodes):
        return
    add = Builder(graph)
    for add.place in graph.find_nodes(op="call_function", target=ours._scatter.default):
        _narrow_marks(add)
    writes = [node for node in graph.nodes if node.target in indexing.WRITES]
    groupings = _Groupings(add, writes)
    for add.place in writes:
        outcome = _fused(add, groupings)
        if isinstance(outcome, str):
            add.place.meta[_REASON] = outcome
        else:
            add.replace(outcome)
    for add.place in graph.find_nodes(op="call_function", target=ours._segment_ties.default):
        if count := count_of(add, add.place):
            counts = _summed(add, count[0], groupings, count[1])
            add.replace(add(CONVERT, counts, value(add.place).dtype))
    graph.eliminate_dead_code()


def _reduced_shape(values: torch.Tensor, _: Any, name: str, __: str, dim: int, *rest: Any) -> Any:
    dtype = getattr(torch, name)
    return values.new_empty((*values.shape[:dim], rest[-2], *values.shape[dim + 1 :]), dtype=dtype)


def _tied_shape(values: Any, _: torch.Tensor, of_groups: torch.Tensor, *__: Any) -> Any:
    return of_groups.new_empty(
        of_groups.shape, dtype=torch.int32 if values is None else values.dtype
    )


def register_fakes(library: torch.library.Library) -> None:
    fakes: dict[str, Any] = {
        "group": lambda rows, size, mode, _: ours._group.default(rows, size, mode),
        "fused_reduce": _reduced_shape,
        "fused_ties": _tied_shape,
    }
    for name, fake in fakes.items():
        torch.library.register_fake(f"torch_inplace_enabled::{name}", fake, lib=library)
