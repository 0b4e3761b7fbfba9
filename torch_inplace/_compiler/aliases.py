"""Whose memory each value of an Inductor graph is, and who reads or overwrites it.

Inductor's graph is free of writes, but for the *stores* at its end: each a `copy_` of an input's
last value into that input.
"""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._inductor.fx_passes import reinplace
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from torch_inplace._compiler.nodes import is_tensor

aten = torch.ops.aten
_ASSIGNMENTS_TO_VIEWS = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.diagonal_scatter.default,
    aten.as_strided_scatter.default,
)
_OWNERS = "torch_inplace_owners"
# In the notes of a write that `enable` leaves to Inductor, and still answers for.
COUNTS_AS_OURS = "torch_inplace_counts_as_ours"


def namespace_of(node: Node) -> str:
    return getattr(node.target, "namespace", "")


def holds_ours(module: Any) -> bool:
    return module is not None and any(
        namespace_of(node).startswith("torch_inplace") or COUNTS_AS_OURS in node.meta
        for part in module.modules()
        if isinstance(part, GraphModule)
        for node in part.graph.nodes
    )


# Aliases are found from the graph's edges. The storage of a node's fake tensor will not do: when
# Inductor drops `x * ones`, it gives `x` the product's.


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False)


def is_in_place(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return any(first.is_write for first in node.target._schema.arguments[:1])
    return node.target is reinplace._inplace_generalized_scatter


def is_input(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_write(node: Node) -> bool:
    """Whether Inductor may have the node overwrite its first argument."""
    return node.target in reinplace.inplaceable_ops or node.target in _ASSIGNMENTS_TO_VIEWS


def lineage_of(node: Node) -> list[Any]:
    """The node, and those whose memory it is, back to the one that allocated it."""
    nodes = [node]
    while (is_view(nodes[-1]) or is_in_place(nodes[-1])) and nodes[-1].all_input_nodes:
        nodes.append(nodes[-1].all_input_nodes[0])
    return nodes


def memory_of(node: Node) -> Any:
    return lineage_of(node)[-1]


def base_of(node: Node) -> Any:
    """The value that the node is a view of, or else itself."""
    return next((each for each in lineage_of(node) if not is_view(each)), node)


def reads_of(value: Node) -> Iterator[tuple[Node, Node]]:
    """Each user of the value's elements, with the view through which it has them."""
    for user in value.users:
        if is_view(user):
            yield from reads_of(user)
        elif user.target not in reinplace.META_ONLY_OPS and value in _operands(user):
            yield user, value


def _operands(node: Node) -> list[Any]:
    """All that the node reads. A store does not read its destination."""
    is_store = node.target is aten.copy_.default and is_input(node.all_input_nodes[0])
    return [node.args[1]] if is_store else node.all_input_nodes


def stores_of(graph: Graph) -> dict[Node, Any]:
    """By their destinations."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {store.args[0]: store for store in copies if is_input(store.args[0])}


def add_clone(value: Any, before: Node) -> Node:
    with value.graph.inserting_before(before):
        copy: Node = reinplace.graph_call_function(value.graph, aten.clone.default, value)
    return copy


class Owner(NamedTuple):
    """Whose memory a result is in eager mode."""

    name: str
    is_input: bool


def results_of(graph: Graph) -> list[tuple[int, Any, Node]]:
    """Each tensor returned, with its position and a label that outlasts a split of the graph."""
    output = graph.output_node()
    results, labels = tree_leaves(output.args), output.meta.get("desc") or ()
    if len(labels) != len(results):
        labels = range(len(results))
    return [
        (position, position if label is None else label, result)
        for position, (label, result) in enumerate(zip(labels, results, strict=True))
        if is_tensor(result)
    ]


def _note_holders(graph: Graph) -> list[Node]:
    """Both halves of a training graph inherit the notes of its inputs."""
    return [*graph.find_nodes(op="placeholder"), graph.output_node()]


def owners_of(graph: Graph) -> dict[Any, Owner]:
    return next((node.meta[_OWNERS] for node in _note_holders(graph) if _OWNERS in node.meta), {})


def note_owners(graph: Graph) -> None:
    if owners_of(graph):
        return
    stored = {memory_of(store.args[1]): x for x, store in stores_of(graph).items()}
    owners = {}
    for _, label, result in results_of(graph):
        memory = memory_of(result)
        owner = memory if is_input(memory) else stored.get(memory, memory)
        owners[label] = Owner(owner.name, is_input(owner))
    for node in _note_holders(graph):
        node.meta[_OWNERS] = owners
