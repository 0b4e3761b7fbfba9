"""Has Inductor do our writes in place, where that is safe. All that it uses of Inductor is private.

Inductor's graph is free of writes, but for the *stores* at its end: each a `copy_` of an input's
last value into that input. This module is imported only once Inductor is.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.fx_passes import reinplace
from torch._inductor.fx_passes.post_grad import pass_patterns
from torch._inductor.fx_utils import get_node_storage
from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern
from torch._inductor.virtualized import V
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    ShapeEnv,
    free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_ASSIGNMENTS_TO_VIEWS = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.diagonal_scatter.default,
    aten.as_strided_scatter.default,
)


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

    lowering.register_lowering(in_place, type_promotion_kind=None)(lower)
    reinplace.inplaceable_ops[copying] = reinplace.InplaceableOp(in_place, 0, _is_safe_in_place)


def write_whole_in_place(copying: Any, in_place: Any, write: Any) -> None:
    """The same for operators that take the tensor itself, whatever its strides."""

    def lower(x: Any, *args: Any) -> Any:
        x.realize()
        target = ir.TensorBox(ir.ExternKernel.realize_input(x))
        V.graph.mark_buffer_mutated(target.get_name())
        lowering.fallback_handler(write, add_to_fallback_set=False)(target, *args)
        return target

    lowering.register_lowering(in_place, type_promotion_kind=None)(lower)
    reinplace.inplaceable_ops[copying] = reinplace.InplaceableOp(in_place, 0, _is_safe_in_place)


def _may_overlap_itself(write: Any) -> bool:
    """Whether the tensor that a copying write starts from may, as after `expand` or `unfold`."""
    # For our own in-place functions, that was checked of the very view that they write.
    if write.target.namespace == "torch_inplace":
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


def _is_safe_in_place(write: Node) -> bool:
    """Whether all that follows the write still gives eager's results.

    If one of Inductor's own loops later overwrites the same memory, Inductor loses sight of those
    who read this write's result. It runs them too late (pytorch/pytorch#198131) or inside that loop
    (pytorch/pytorch#198270). Both are so in torch 2.13 and 2.14.
    """
    memory: Any = write.args[0]
    while _writes_first_argument(memory.target):
        memory = memory.args[0]
    if _may_overlap_itself(write) or not _keeps_results_apart(write, memory):
        return False
    last = write
    while (following := _next_write_in_place(last, memory)) is not None:
        last = following
    store = next((each for each in _stores(write.graph) if each.args[0] is memory), None)
    if store is not None:
        return store.args[1] is last or _is_read_in_step(last, store)
    assignments = [user for user in last.users if _assigns_to_view(user, last)]
    return not assignments or all(each in assignments or _is_ours(each) for each in _readers(last))


def _stores(graph: Graph) -> list[Any]:
    return list(graph.find_nodes(op="call_function", target=aten.copy_.default))


def _writes_first_argument(target: Any) -> bool:
    parameters = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else []
    return any(first.is_write for first in parameters[:1])


def _assigns_to_view(user: Node, value: Node) -> bool:
    return user.target is reinplace._generalized_scatter and user.args[0] is value


def _is_ours(node: Node) -> bool:
    return getattr(node.target, "namespace", "").startswith("torch_inplace")


def _is_view(user: Node) -> bool:
    return user.target is operator.getitem or getattr(user.target, "is_view", False)


def _readers(value: Node) -> Iterator[Node]:
    """The users of the value's elements, through any view."""
    for user in value.users:
        if _is_view(user):
            yield from _readers(user)
        elif user.target not in reinplace.META_ONLY_OPS:
            yield user


def _share_storage(a: Node, b: Node) -> bool:
    return get_node_storage(a) is not None and get_node_storage(a) == get_node_storage(b)


def _next_write_in_place(value: Node, memory: Node) -> Node | None:
    """The indexed write that will take over the value's memory, which is then its last reader."""
    last = max(_readers(value), default=None)
    if last is None or last.target not in reinplace.inplaceable_ops or last.args[0] is not value:
        return None
    if _is_ours(last):
        return (
            last if _keeps_results_apart(last, memory) and not _may_overlap_itself(last) else None
        )
    return last if last.target is aten.index_put.default else None


def _is_read_in_step(value: Node, store: Node) -> bool:
    """Whether each loop that could fuse with the store reads only the element being stored."""
    shape, waiting, seen = value.meta["val"].shape, [value], {value}
    for node in waiting:
        for user in node.users:
            if user is store or user in seen or user.target in reinplace.META_ONLY_OPS:
                continue
            # Our operators are never fused.
            if all(map(_is_ours, _readers(user) if _is_view(user) else [user])):
                continue
            if user.op == "output" or user.target is aten.copy_.default:
                # A result is computed ahead of the stores, but the memory itself is read after.
                if node is value:
                    return False
                continue
            pointwise = torch.Tag.pointwise in getattr(user.target, "tags", ())
            result = user.meta.get("val")
            if not (pointwise or _assigns_to_view(user, node)) or not torch.is_tensor(result):
                return False
            if not statically_known_true(sym_eq(result.shape, shape)):
                return False
            seen.add(user)
            waiting.append(user)
    return True


def _keeps_results_apart(write: Node, memory: Node) -> bool:
    """Whether writing in place leaves the graph's results clear of its inputs, as in eager mode.

    By now Inductor has removed each `clone` whose source is no input, such as this write's result.
    """
    if memory.op == "call_function":
        return True

    def count_aliases(nodes: Sequence[Any]) -> int:
        return sum(isinstance(node, Node) and _share_storage(node, write) for node in nodes)

    graph: Any = write.graph
    returned = count_aliases(tree_leaves(graph.output_node().args))
    is_final = count_aliases([each.args[1] for each in _stores(graph) if each.args[0] is memory])
    return returned <= (_count_returned_views(memory) if is_final else 0)


def _count_returned_views(graph_input: Node) -> int:
    """How many of the traced function's results are meant to share memory with this input."""
    context = torch._guards.TracingContext.try_get()
    inputs = list(graph_input.graph.find_nodes(op="placeholder"))
    # The context describes the whole function. The inputs of a branch or a region have no "desc".
    described = graph_input in inputs and "desc" in graph_input.meta
    if context is None or context.fw_metadata is None or not described:
        return 0
    return sum(
        result.output_type.name in ("is_input", "alias_of_input")
        and result.base_idx == inputs.index(graph_input)
        for result in context.fw_metadata.output_info
    )


def restore_copies_beside(writes: Sequence[Any], copy: Any) -> None:
    """In graphs that hold one of `writes`, puts back the copies that Inductor is wrong to remove.

    It removes them as if nothing were ever written, and then writes (torch 2.13 and 2.14). `copy`
    must be opaque to it.
    """

    def restore(match: Any, *args: Any, **kwargs: Any) -> None:
        graph, device = match.graph, match.output_node().meta["val"].device
        for assignment, before in _assignments_from_overwritten_memory(graph):
            source = assignment.args[1]
            value = source.meta["val"]
            if value.device == device:
                with graph.inserting_before(before), V.fake_mode:
                    copied = graph.call_function(copy, (source,))
                    copied.meta["val"] = copy(value)
                assignment.update_arg(1, copied)

    for write in writes:
        register_graph_pattern(CallFunctionVarArgs(write), pass_dict=pass_patterns[-1])(restore)


def _assignments_from_overwritten_memory(graph: Graph) -> Iterator[tuple[Any, Node]]:
    """Each with the node that is the first to overwrite its source."""
    # x[1:] = x[:-1].clone() (pytorch/pytorch#197829)
    for target in _ASSIGNMENTS_TO_VIEWS:
        for node in graph.find_nodes(op="call_function", target=target):
            base, source, *place = node.args
            if _share_storage(base, source) and source.args != (base, *place):
                yield node, node
    # snapshot.copy_(x), and then a write to x (pytorch/pytorch#198131)
    earlier: dict[int | None, Node] = {}
    for store in _stores(graph):
        if (overwrite := earlier.get(get_node_storage(store.args[1]))) is not None:
            yield store, overwrite
        earlier.setdefault(get_node_storage(store.args[0]), store)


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
