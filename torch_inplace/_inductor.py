"""Has Inductor do our writes in place, and give eager's results in the graphs that hold them.

Inductor's graph is free of writes, but for the *stores* at its end: each a `copy_` of an input's
last value into that input. It removes copies as if that were to stay so, and then makes writes in
place. The faults that follow are those of torch 2.13 and 2.14. A graph that holds no operator of
ours is left to them.

All that this module uses of Inductor is private. It is imported only once Inductor is.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._dynamo import symbolic_convert
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._inductor import ir, lowering
from torch._inductor.dependencies import MemoryDep, WeakDep
from torch._inductor.fx_passes import post_grad, reinplace
from torch._inductor.scheduler import Scheduler
from torch._inductor.utils import get_donated_idxs
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import (
    ShapeEnv,
    free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from torch_inplace import _torch_private

aten = torch.ops.aten
_ASSIGNMENTS_TO_VIEWS = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.diagonal_scatter.default,
    aten.as_strided_scatter.default,
)
_ATEN_WRITES = (
    aten.index_put.default,
    aten._unsafe_index_put.default,
    reinplace._generalized_scatter,
)
# Inductor lowers a `cat` of a whole `split`, and the reverse, to the tensors that it started from.
_ROUND_TRIPS = ("splitwithsizes_cat_replace", "cat_splitwithsizes_replace")
_OWNERS = "torch_inplace_owners"


def write_in_place(copying: Any, in_place: Any, write: Any) -> None:
    """Has Inductor run `write` on a view of the base, where nothing needs the base's old value.

    `copying` and `in_place` take `(base, base_stride, size, stride, offset, *args)`.
    """

    def lower(
        base: Any,
        base_stride: Sequence[Any],
        size: Sequence[Any],
        stride: Sequence[Any],
        offset: Any,
        *args: Any,
    ) -> Any:
        base.realize()
        laid_out = ir.ExternKernel.require_exact_strides(base, base_stride)
        storage, whole = ir.as_storage_and_layout(laid_out)
        part = ir.FixedLayout(whole.device, whole.dtype, size, stride, whole.offset + offset)
        view = ir.TensorBox(ir.ReinterpretView(data=storage, layout=part))
        # Earlier reads may be waiting to be fused into their users. An opaque operator only forces
        # them out after itself, when they would see the new values.
        V.graph.mark_buffer_mutated(storage.get_name())
        lowering.fallback_handler(write, add_to_fallback_set=False)(view, *args)
        return laid_out

    _register(copying, in_place, lower)


def write_whole_in_place(copying: Any, in_place: Any, write: Any) -> None:
    """The same for operators that take the tensor itself, whatever its strides."""

    def lower(x: Any, *args: Any) -> Any:
        x.realize()
        target = ir.TensorBox(ir.ExternKernel.realize_input(x))
        V.graph.mark_buffer_mutated(target.get_name())
        lowering.fallback_handler(write, add_to_fallback_set=False)(target, *args)
        return target

    _register(copying, in_place, lower)


def _register(copying: Any, in_place: Any, lower: Callable[..., Any]) -> None:
    _install()
    lowering.register_lowering(in_place, type_promotion_kind=None)(lower)
    reinplace.inplaceable_ops[copying] = reinplace.InplaceableOp(in_place, 0, _is_safe_in_place)


@functools.cache
def _install() -> None:
    """Wraps three of Inductor's steps, since a user's own pass would replace one in a setting."""
    passes: Any = post_grad
    scheduler: Any = Scheduler
    remove_copies, make_in_place = passes.remove_noop_ops, passes.reinplace_inplaceable_ops
    may_fuse = scheduler.fusable_weak_dep

    def note_and_remove_copies(graph: Graph) -> Any:
        # Of every graph, since `enable` puts its operators in later.
        _note_owners(graph)
        return remove_copies(graph)

    def restore_copies_and_make_in_place(*args: Any) -> None:
        graph = args[-1]
        if not _holds_ours(graph.owning_module):
            make_in_place(*args)
            return
        _separate_results(graph)
        _copy_what_stores_overwrite(graph)
        _separate_operands(graph)
        _separate_parts(graph)
        _separate_regions(graph)
        make_in_place(*args)
        _copy_viewed_sources(graph)

    def may_fuse_in_step(self: Any, dependency: Any, reader: Any, writer: Any) -> bool:
        return may_fuse(self, dependency, reader, writer) and (
            _reads_in_step(self, dependency, reader, writer) or not _holds_ours(V.graph.module)
        )

    def is_safe(usual: Callable[[Node], bool], write: Node) -> bool:
        module = write.graph.owning_module
        return usual(write) and (not _holds_ours(module) or _is_safe_in_place(write))

    passes.remove_noop_ops = note_and_remove_copies
    passes.reinplace_inplaceable_ops = restore_copies_and_make_in_place
    scheduler.fusable_weak_dep = may_fuse_in_step
    for target in _ATEN_WRITES:
        entry = reinplace.inplaceable_ops[target]
        check = functools.partial(is_safe, entry.extra_check)
        reinplace.inplaceable_ops[target] = dataclasses.replace(entry, extra_check=check)


def _namespace(node: Node) -> str:
    return getattr(node.target, "namespace", "")


def _holds_ours(module: Any) -> bool:
    return module is not None and any(
        _namespace(node).startswith("torch_inplace")
        for part in module.modules()
        if isinstance(part, GraphModule)
        for node in part.graph.nodes
    )


# Aliases are found from the graph's edges. The storage of a node's fake tensor will not do: when
# Inductor drops `x * ones`, it gives `x` the product's.


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False)


def _is_in_place(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return any(first.is_write for first in node.target._schema.arguments[:1])
    return node.target is reinplace._inplace_generalized_scatter


def _is_input(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def _is_write(node: Node) -> bool:
    """Whether Inductor may have the node overwrite its first argument."""
    return node.target in reinplace.inplaceable_ops or node.target in _ASSIGNMENTS_TO_VIEWS


def _lineage(node: Node) -> list[Any]:
    """The node, and those whose memory it is, back to the one that allocated it."""
    nodes = [node]
    while (_is_view(nodes[-1]) or _is_in_place(nodes[-1])) and nodes[-1].all_input_nodes:
        nodes.append(nodes[-1].all_input_nodes[0])
    return nodes


def _memory(node: Node) -> Any:
    return _lineage(node)[-1]


def _base(node: Node) -> Any:
    """The value that the node is a view of, or else itself."""
    return next((each for each in _lineage(node) if not _is_view(each)), node)


def _reads(value: Node) -> Iterator[tuple[Node, Node]]:
    """Each user of the value's elements, with the view through which it has them."""
    for user in value.users:
        if _is_view(user):
            yield from _reads(user)
        elif user.target not in reinplace.META_ONLY_OPS and value in _operands(user):
            yield user, value


def _operands(node: Node) -> list[Any]:
    """All that the node reads. A store does not read its destination."""
    is_store = node.target is aten.copy_.default and _is_input(node.all_input_nodes[0])
    return [node.args[1]] if is_store else node.all_input_nodes


def _stores(graph: Graph) -> dict[Node, Any]:
    """By their destinations."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {store.args[0]: store for store in copies if _is_input(store.args[0])}


def _clone(value: Any, before: Node) -> Node:
    with value.graph.inserting_before(before):
        copy: Node = reinplace.graph_call_function(value.graph, aten.clone.default, value)
    return copy


class _Owner(NamedTuple):
    """Whose memory a result is in eager mode."""

    name: str
    is_input: bool


def _results(graph: Graph) -> list[tuple[int, Any, Node]]:
    """Each tensor returned, with its position and a label that outlasts a split of the graph."""
    output = graph.output_node()
    results, labels = tree_leaves(output.args), output.meta.get("desc") or ()
    if len(labels) != len(results):
        labels = range(len(results))
    return [
        (position, position if label is None else label, result)
        for position, (label, result) in enumerate(zip(labels, results, strict=True))
        if isinstance(result, Node) and isinstance(result.meta.get("val"), torch.Tensor)
    ]


def _note_holders(graph: Graph) -> list[Node]:
    """Both halves of a training graph inherit the notes of its inputs."""
    return [*graph.find_nodes(op="placeholder"), graph.output_node()]


def _owners(graph: Graph) -> dict[Any, _Owner]:
    return next((node.meta[_OWNERS] for node in _note_holders(graph) if _OWNERS in node.meta), {})


def _note_owners(graph: Graph) -> None:
    if _owners(graph):
        return
    stored = {_memory(store.args[1]): x for x, store in _stores(graph).items()}
    owners = {}
    for _, label, result in _results(graph):
        memory = _memory(result)
        owner = memory if _is_input(memory) else stored.get(memory, memory)
        owners[label] = _Owner(owner.name, _is_input(owner))
    for node in _note_holders(graph):
        node.meta[_OWNERS] = owners


def _separate_results(graph: Graph) -> None:
    """Copies each result that has come to share memory with an input or with another result."""
    owners = _owners(graph)
    groups: dict[_Owner, dict[int, Node]] = {}
    # A write whose result is stored may yet be done in the input itself.
    stored = (_memory(store.args[1]) for store in _stores(graph).values())
    taken = {memory for memory in stored if _is_write(memory)}
    results = _results(graph)
    # An input that has a history is stored by the caller, once the graph has returned.
    stored_later = {getattr(label, "mutated_input", None) for _, label, _ in results} - {None}
    for position, label, result in results:
        if label not in owners:
            # It is saved for the backward pass.
            if _is_input(_memory(result)) and _memory(result).meta.get("desc") in stored_later:
                _return_copies(graph, {position: result})
        elif owners[label].is_input:
            taken.add(_memory(result))
        else:
            groups.setdefault(owners[label], {})[position] = result
    for group in groups.values():
        memories = {_memory(result) for result in group.values()}
        if len(memories) == 1 and any(_is_input(each) or each in taken for each in memories):
            _return_copies(graph, group)
        taken |= memories


def _return_copies(graph: Graph, results: dict[int, Node]) -> None:
    """Makes the results at these positions views of one copy, of as little as holds them all."""
    output, lineages = graph.output_node(), [_lineage(result) for result in results.values()]
    tensors = (node for node in lineages[0] if isinstance(node.meta["val"], torch.Tensor))
    shared = next(node for node in tensors if all(node in each for each in lineages))
    after = (node for node in graph.nodes if node > shared and node.op != "placeholder")
    copies = {shared: _clone(shared, before=next(after))}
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
    for x, store in _stores(graph).items():
        for reader, view in list(_reads(x)):
            if reader >= store and view < store and not (reader is store and view is x):
                _replace_operand(reader, view, _clone(view, before=store))


def _separate_operands(graph: Graph) -> None:
    """Copies what a write reads of its own destination.

    As in `x[1:] = x[:-1].clone()` (pytorch/pytorch#197829).
    """
    for write in [node for node in graph.nodes if _is_write(node)]:
        # Our own kernels make that copy, if the two overlap.
        if _namespace(write) == "torch_inplace" or not isinstance(write.args[0], Node):
            continue
        destination, *rest = write.args
        for operand in dict.fromkeys(each for each in tree_leaves(rest) if isinstance(each, Node)):
            if _memory(operand) is _memory(destination) and not _puts_back(write, operand):
                _replace_operand(write, operand, _clone(operand, before=write))


def _separate_parts(graph: Graph) -> None:
    """Copies the parts of a `cat` where it would show that Inductor computes them in the whole."""
    owners = _owners(graph)
    returned = {_memory(result) for _, label, result in _results(graph) if label in owners}
    for node in list(graph.nodes):
        if getattr(node.target, "__name__", "") in _ROUND_TRIPS:
            parts = node.all_input_nodes
        elif node.target is aten.cat.default:
            parts = [
                part
                for part in node.all_input_nodes
                if not _is_input(memory := _memory(part))
                and (memory in returned or _is_overwritten(memory) or _is_overwritten(node))
            ]
        else:
            continue
        for part in parts:
            node.replace_input_with(part, _clone(part, before=node))


def _is_overwritten(value: Node) -> bool:
    """Whether the value may be written in place, by itself or as a part of a `cat`."""
    return any(
        _is_overwritten(reader)
        if reader.target is aten.cat.default
        else _is_write(reader) and reader.args[0] is view
        for reader, view in _reads(value)
    )


def _puts_back(write: Any, operand: Node) -> bool:
    """Whether the write assigns a view to that very view, as `x[1] += v` ends by doing."""
    view = reinplace._SCATTER_OP_TO_VIEW.get(write.target)
    return operand.target is view and operand.args == (write.args[0], *write.args[2:])


def _replace_operand(node: Node, old: Node, new: Node) -> None:
    """Spares the destination of a write or a store."""
    kept = 0 if node.op == "output" else int(_is_write(node) or _is_in_place(node))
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
        for position, _, result in _results(region):
            operand = operands.get(_memory(result))
            if isinstance(operand, Node) and not _is_input(_memory(operand)):
                _return_copies(region, {position: result})


def _copy_viewed_sources(graph: Any) -> None:
    """Has no `copy_` take a view of a computed value, as in `x.t().copy_(x * 2)`.

    Inductor computes those who read the destination ahead of the write, but behind a view it has by
    then inlined them. A copy of any other value is fused away.
    """
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        destination, source = write.args[:2]
        if _is_view(source) and _memory(source) is not _memory(destination):
            write.update_arg(1, _clone(source, before=write))


def _is_safe_in_place(write: Any) -> bool:
    """Whether nothing needs what the write overwrites, and nothing overwrites its result early."""
    destination = write.args[0]
    memory = _memory(destination)
    if _is_view(destination) and _may_overlap_itself(write):
        return False
    if any(reader > write for reader, _ in _reads(_base(destination))):
        return False
    if not _is_input(memory):
        return True
    store = _stores(write.graph).get(memory)
    if store is None:
        return False
    if _base(store.args[1]) is not write:
        return all(reader < store for reader, _ in _reads(write))
    # What is returned of it must be meant as the input, and not as a copy for the backward pass.
    owners = _owners(write.graph)
    returned = (label for _, label, result in _results(write.graph) if _base(result) is write)
    is_meant = all(label in owners and owners[label].is_input for label in returned)
    return is_meant and _stores_in_step(store, write)


def _stores_in_step(store: Any, write: Any) -> bool:
    """Whether, with the write done in place, the store would put each element where it lies."""
    x, source = store.args[:2]
    lineage = [*_lineage(source), *_lineage(write.args[0])]
    writes = [node for node in lineage if node is write or _is_in_place(node)]
    pairs = [(source, x), *((each, each.args[0]) for each in writes)]
    return not any(map(_is_view, lineage)) or all(
        statically_known_true(sym_eq(a.meta["val"].stride(), b.meta["val"].stride()))
        for a, b in pairs
    )


def _may_overlap_itself(write: Any) -> bool:
    """Whether the tensor that a copying write starts from may, as after `expand` or `unfold`."""
    # For our own in-place functions, that was checked of the very view that they write.
    if _namespace(write) == "torch_inplace":
        return False
    x = write.args[0].meta["val"]
    axes = [
        (n, step)
        for n, step in zip(x.shape, x.stride(), strict=True)
        if not statically_known_true(n == 1)
    ]
    return any(statically_known_true(step == 0) for _, step in axes) or not all(
        statically_known_true(a >= n * b) or statically_known_true(b >= m * a)
        for (m, a), (n, b) in itertools.combinations(axes, 2)
    )


def _reads_in_step(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
    """Whether a loop reads of a buffer only the element that a later loop overwrites.

    Inductor asks that before it fuses the two, but looks for the buffer's first name. Each earlier
    write has renamed it, so it finds no reads (pytorch/pytorch#198270).
    """
    first_names = scheduler.mutation_real_name
    write = next(each for each in writer.read_writes.writes if each.name == dependency.mutating_buf)
    return all(
        isinstance(read, MemoryDep) and (read.index, read.size) == (write.index, write.size)
        for read in reader.read_writes.reads
        if first_names.get(read.name) == first_names[write.name] and not isinstance(read, WeakDep)
    )


def guard_overlapping_inputs() -> None:
    """Has the frame being traced compile again for other offsets of written inputs that overlap.

    AOTAutograd rebuilds them from one base, at the first call's offsets, and neither guards those
    nor keys its cache by them (torch 2.13).
    """
    tracer = getattr(symbolic_convert.tls, "current_tx", None)
    if tracer is not None and _guard_offsets not in tracer.output.register_finalizer_fns:
        tracer.output.add_graph_finalizer(_guard_offsets)


def _guard_offsets(_: GraphModule) -> None:
    frame = symbolic_convert.InstructionTranslator.current_tx().output
    by_storage: dict[int, list[Any]] = {}
    for argument in frame.graphargs:
        fake = argument.fake_tensor
        if isinstance(fake, FakeTensor) and fake.layout == torch.strided and not fake.is_nested:
            by_storage.setdefault(fake.untyped_storage()._cdata, []).append(argument)
    offsets = []
    for group in by_storage.values():
        if len(group) > 1 and any(argument.fake_tensor._version for argument in group):
            for at in sorted(compute_overlapping_tensors([each.example for each in group], False)):
                offset = TensorPropertySource(group[at].source, TensorProperty.STORAGE_OFFSET)
                install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
                offsets.append(group[at].example.storage_offset())
    _torch_private.add_to_cache_keys("torch_inplace.offsets", str(offsets) if offsets else None)


def allow_repeated_masks() -> None:
    """Lets `f(i[v > 0], v[v > 0])` compile for training.

    Each mask's count gets a symbol, and the masks are then merged. On finding two symbols for one
    count, torch 2.13 fails an assertion, and 2.14 keeps the one that nothing defines.
    """
    rename = ShapeEnv._rename_unbacked_to

    def rename_or_equate(shapes: ShapeEnv, fresh: Any, original: Any) -> None:
        taken = shapes.replacements.get(fresh)
        if taken is None or not all(
            free_unbacked_symbols(shapes.replace(each)) for each in (taken, original)
        ):
            rename(shapes, fresh, original)
        elif shapes.replace(original) != shapes.replace(taken):
            shapes._set_replacement(original, taken, "one mask")

    ShapeEnv._rename_unbacked_to = rename_or_equate  # type: ignore[assignment, method-assign]
