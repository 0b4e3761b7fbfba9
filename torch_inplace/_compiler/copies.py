"""Puts back the copies that a graph needs for eager mode's results.

Inductor removes copies as if nothing were ever written, and then makes writes in place. The faults
that follow are those of torch 2.13 and 2.14.
"""

from typing import Any

import torch
from torch._inductor.fx_passes import reinplace
from torch._inductor.utils import get_donated_idxs
from torch.fx import Graph, Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from torch_inplace._compiler.aliases import (
    Owner,
    add_clone,
    is_in_place,
    is_input,
    is_view,
    is_write,
    lineage_of,
    memory_of,
    namespace_of,
    owners_of,
    reads_of,
    results_of,
    stores_of,
)
from torch_inplace._compiler.nodes import is_tensor, same, value

aten = torch.ops.aten
# Inductor lowers a `cat` of a whole `split`, and the reverse, to the tensors that it started from.
_ROUND_TRIPS = ("splitwithsizes_cat_replace", "cat_splitwithsizes_replace")


def those_that_keep_strides(constants: Any) -> list[Node]:
    """The zeros or ones whose arithmetic Inductor may drop.

    For `zeros + x` it gives `x` the strides of the sum, even if `x` is an input that has others.
    """

    def changes_an_input(user: Node) -> bool:
        return is_tensor(user) and any(
            is_input(each)
            and is_tensor(each)
            and same(value(each).shape, value(user).shape)
            and not same(value(each).stride(), value(user).stride())
            for each in user.all_input_nodes
        )

    return [each for each in constants if not any(map(changes_an_input, each.users))]


def restore_copies(graph: Graph) -> None:
    """For a graph in which nothing is in place yet."""
    _separate_results(graph)
    _copy_what_stores_overwrite(graph)
    _separate_operands(graph)
    _separate_parts(graph)
    _separate_regions(graph)


def _separate_results(graph: Graph) -> None:
    """Copies each result that has come to share memory with an input or with another result."""
    owners = owners_of(graph)
    groups: dict[Owner, dict[int, Node]] = {}
    # A write whose result is stored may yet be done in the input itself.
    stored = (memory_of(store.args[1]) for store in stores_of(graph).values())
    taken = {memory for memory in stored if is_write(memory)}
    results = results_of(graph)
    # An input that has a history is stored by the caller, once the graph has returned.
    stored_later = {getattr(label, "mutated_input", None) for _, label, _ in results} - {None}
    for position, label, result in results:
        if label not in owners:
            # It is saved for the backward pass.
            if is_input(memory_of(result)) and memory_of(result).meta.get("desc") in stored_later:
                _return_copies(graph, {position: result})
        elif owners[label].is_input:
            taken.add(memory_of(result))
        else:
            groups.setdefault(owners[label], {})[position] = result
    for group in groups.values():
        memories = {memory_of(result) for result in group.values()}
        if len(memories) == 1 and any(is_input(each) or each in taken for each in memories):
            _return_copies(graph, group)
        taken |= memories


def _return_copies(graph: Graph, results: dict[int, Node]) -> None:
    """Makes the results at these positions views of one copy, of as little as holds them all."""
    output, lineages = graph.output_node(), [lineage_of(result) for result in results.values()]
    tensors = (node for node in lineages[0] if isinstance(node.meta["val"], torch.Tensor))
    shared = next(node for node in tensors if all(node in each for each in lineages))
    after = (node for node in graph.nodes if node > shared and node.op != "placeholder")
    copies = {shared: add_clone(shared, before=next(after))}
    leaves, structure = tree_flatten(output.args)
    with graph.inserting_before(output):
        for position, lineage in zip(results, lineages, strict=True):
            for view in reversed(lineage[: lineage.index(shared)]):
                copies[view] = graph.node_copy(view, lambda node: copies.get(node, node))
            leaves[position] = copies[lineage[0]]
    output.args = tree_unflatten(leaves, structure)


def _copy_what_stores_overwrite(graph: Graph) -> None:
    """Keeps an input's old value for those who read it during or after its store.

    As in `snapshot.copy_(x)` and then a write to `x` (pytorch/pytorch#198131).
    """
    for x, store in stores_of(graph).items():
        for reader, view in list(reads_of(x)):
            if reader >= store and view < store and not (reader is store and view is x):
                _replace_operand(reader, view, add_clone(view, before=store))


def _separate_operands(graph: Graph) -> None:
    """Copies what a write reads of its own destination.

    As in `x[1:] = x[:-1].clone()` (pytorch/pytorch#197829).
    """
    for write in [node for node in graph.nodes if is_write(node)]:
        # Our own kernels make that copy, if the two overlap.
        if namespace_of(write) == "torch_inplace" or not isinstance(write.args[0], Node):
            continue
        destination, *rest = write.args
        for operand in dict.fromkeys(each for each in tree_leaves(rest) if isinstance(each, Node)):
            if memory_of(operand) is memory_of(destination) and not _puts_back(write, operand):
                _replace_operand(write, operand, add_clone(operand, before=write))


def _separate_parts(graph: Graph) -> None:
    """Copies the parts of a `cat` where it would show that Inductor computes them in the whole."""
    owners = owners_of(graph)
    returned = {memory_of(result) for _, label, result in results_of(graph) if label in owners}
    for node in list(graph.nodes):
        if getattr(node.target, "__name__", "") in _ROUND_TRIPS:
            parts = node.all_input_nodes
        elif node.target is aten.cat.default:
            parts = [
                part
                for part in node.all_input_nodes
                if not is_input(memory := memory_of(part))
                and (memory in returned or _is_overwritten(memory) or _is_overwritten(node))
            ]
        else:
            continue
        for part in parts:
            node.replace_input_with(part, add_clone(part, before=node))


def _is_overwritten(value: Node) -> bool:
    """Whether the value may be written in place, by itself or as a part of a `cat`."""
    return any(
        _is_overwritten(reader)
        if reader.target is aten.cat.default
        else is_write(reader) and reader.args[0] is view
        for reader, view in reads_of(value)
    )


def _puts_back(write: Any, operand: Node) -> bool:
    """Whether the write assigns a view to that very view, as `x[1] += v` ends by doing."""
    view = reinplace._SCATTER_OP_TO_VIEW.get(write.target)
    return operand.target is view and operand.args == (write.args[0], *write.args[2:])


def _replace_operand(node: Node, old: Node, new: Node) -> None:
    """Spares the destination of a write or a store."""
    kept = 0 if node.op == "output" else int(is_write(node) or is_in_place(node))
    rest = torch.fx.map_arg(node.args[kept:], lambda each: new if each is old else each)
    node.args = (*node.args[:kept], *rest)


def _separate_regions(graph: Any) -> None:
    """Keeps Inductor from reusing memory that a `nested_compile_region` needs (torch 2.13)."""
    for call in graph.find_nodes(op="call_function", target=torch.ops.higher_order.invoke_subgraph):
        # It lists by position the saved tensors that a backward pass may overwrite, and applies
        # that list to each region's inputs too.
        (get_donated_idxs() or []).clear()
        # A region returns the operands that it saves, and the caller takes them for new tensors.
        region = getattr(graph.owning_module, call.args[0].target).graph
        operands = dict(zip(region.find_nodes(op="placeholder"), call.args[2:], strict=False))
        for position, _, result in results_of(region):
            operand = operands.get(memory_of(result))
            if isinstance(operand, Node) and not is_input(memory_of(operand)):
                _return_copies(region, {position: result})


def copy_viewed_sources(graph: Any) -> None:
    """Has no `copy_` take a view of a computed value, as in `x.t().copy_(x * 2)`.

    Inductor computes those who read the destination ahead of the write, but behind a view it has by
    then inlined them. A copy of any other value is fused away.
    """
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        destination, source = write.args[:2]
        if is_view(source) and memory_of(source) is not memory_of(destination):
            write.update_arg(1, add_clone(source, before=write))
