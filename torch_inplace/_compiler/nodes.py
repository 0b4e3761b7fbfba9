"""Reads the facts of a graph's nodes, and adds new ones, without adding a guard."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten
ours: Any = torch.ops.torch_inplace
COPIES = {aten.clone.default, aten.alias.default, ours._copy.default}
RESHAPES = {
    aten.view.default,
    aten.reshape.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
}
CONVERT = torch.ops.prims.convert_element_type.default
# What says where a node came from, and so which half of a training graph it belongs to.
_ORIGIN = "partitioner_tag", "recompute", "ac_graph_id", "stack_trace", "nn_module_stack", "custom"


def value(node: Any) -> Any:
    """Its fake tensor."""
    return node.meta["val"]


def is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and isinstance(argument.meta.get("val"), torch.Tensor)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two sequences of them, are known to be equal."""
    if isinstance(a, Sequence):
        return len(a) == len(b) and statically_known_true(sym_eq(tuple(a), tuple(b)))
    return statically_known_true(a == b)


def likely(size: Any) -> float:
    """The size in the call that is being compiled. One that depends on data counts as large."""
    hint = size if isinstance(size, int) else size.node.hint
    return math.inf if hint is None else hint


def constant_of(node: Any) -> Any:
    """The number that fills the tensor, or None."""
    while node.target in (aten.expand.default, *COPIES, *RESHAPES):
        node = node.args[0]
    position = {aten.full.default: 1, aten.scalar_tensor.default: 0}.get(node.target)
    return (
        None if position is None or isinstance(node.args[position], Node) else node.args[position]
    )


def is_zero(node: Node) -> bool:
    number = constant_of(node)
    return bool(number == 0 and math.copysign(1, number.real) > 0)


def identity(argument: Any) -> Hashable:
    """Equal for two nodes that take the same view of the same values, through any copies."""
    if isinstance(argument, list | tuple):
        return tuple(map(identity, argument))
    if isinstance(argument, Node) and argument.target in COPIES:
        return identity(argument.args[0])
    if isinstance(argument, Node) and (
        getattr(argument.target, "is_view", False) or argument.target is CONVERT
    ):
        return argument.target, identity(argument.args), identity(list(argument.kwargs.items()))
    return argument  # type: ignore[no-any-return]


class Builder:
    """Adds nodes just ahead of `place`, in the same half of a training graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.place: Any = None
        # Where each symbolic size is first to be had. The forward half must not ask a gradient.
        self._sizes: dict[Any, tuple[Node, int | None]] = {}
        for node in graph.nodes:
            result = None if node.name.startswith("tangents") else node.meta.get("val")
            sizes = (
                enumerate(result.shape) if isinstance(result, torch.Tensor) else [(None, result)]
            )
            for axis, size in sizes:
                if isinstance(size, torch.SymInt):
                    self._sizes.setdefault(size.node.expr, (node, axis))

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        with self.graph.inserting_before(self.place):
            node = self.graph.call_function(target, args, kwargs)
        node.meta.update({key: self.place.meta[key] for key in _ORIGIN if key in self.place.meta})
        with value(self.place).fake_mode:
            node.meta["val"] = target(*map_arg(args, value), **kwargs)
        return node

    def size(self, tensor: Node, axis: int) -> Any:
        """As an argument. It comes from the earliest node, so that `tensor` may be dropped."""
        size = value(tensor).shape[axis]
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        holder, at = self._sizes.get(size.node.expr, (tensor, axis))
        if holder._erased or holder >= self.place:
            holder, at = tensor, axis
        return holder if at is None else self(aten.sym_size.int, holder, at)

    def sizes(self, tensor: Node, first: int = 0) -> list[Any]:
        return [self.size(tensor, axis) for axis in range(first, value(tensor).dim())]

    def with_rows_of(self, tensor: Node, like: Node, entry_axes: int = 1) -> Node:
        """Keeps the first axis, and shapes the rest as those of `like` after its `entry_axes`."""
        if same(value(tensor).shape[1:], value(like).shape[entry_axes:]):
            return tensor
        return self(aten.reshape.default, tensor, [-1, *self.sizes(like, entry_axes)])

    def replace(self, replacement: Node) -> None:
        self.place.replace_all_uses_with(replacement)
        self.graph.erase_node(self.place)
