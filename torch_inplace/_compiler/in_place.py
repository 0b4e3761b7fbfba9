"""Has Inductor do our writes in place, where that is safe."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.dependencies import MemoryDep, WeakDep
from torch._inductor.fx_passes import reinplace
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from torch_inplace import _torch_private
from torch_inplace._compiler.aliases import (
    base_of,
    is_in_place,
    is_input,
    is_view,
    lineage_of,
    memory_of,
    namespace_of,
    owners_of,
    reads_of,
    results_of,
    stores_of,
)
from torch_inplace._extension import ops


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
        **kwargs: Any,
    ) -> Any:
        base.realize()
        laid_out = ir.ExternKernel.require_exact_strides(base, base_stride)
        storage, whole = ir.as_storage_and_layout(laid_out)
        part = ir.FixedLayout(whole.device, whole.dtype, size, stride, whole.offset + offset)
        view = ir.TensorBox(ir.ReinterpretView(data=storage, layout=part))
        # Earlier reads may be waiting to be fused into their users. An opaque operator only forces
        # them out after itself, when they would see the new values.
        V.graph.mark_buffer_mutated(storage.get_name())
        lowering.fallback_handler(write, add_to_fallback_set=False)(view, *args, **kwargs)
        return laid_out

    # Compiled code so names only operators of the C++ library, and runs without Python.
    def lower_copying(base: Any, *args: Any, **kwargs: Any) -> Any:
        copy = lowering.fallback_handler(ops._copy.default, add_to_fallback_set=False)
        return lower(copy(base), *args, **kwargs)

    lowering.register_lowering(copying, type_promotion_kind=None)(lower_copying)
    _register(copying, in_place, lower, is_safe_in_place)


def write_whole_in_place(
    library: torch.library.Library,
    copying: Any,
    write: Any,
    gains: Callable[[Any], bool] = lambda _: True,
) -> None:
    """The same for operators that take the tensor itself, whatever its strides."""

    def written(x: torch.Tensor, *args: Any) -> torch.Tensor:
        write(x, *args)
        return x

    # Inductor's passes need an in-place form that returns its argument. No compiled code calls it.
    name = f"_returning_{write.__name__.replace('.', '')}"
    parameters = _torch_private.parameters_after_first(write)
    library.define(f"{name}(Tensor(a!) x, {parameters}) -> Tensor(a!)", tags=write.tags)
    library.impl(name, written, "CompositeImplicitAutograd")

    def lower(x: Any, *args: Any) -> Any:
        x.realize()
        target = ir.TensorBox(ir.ExternKernel.realize_input(x))
        V.graph.mark_buffer_mutated(target.get_name())
        lowering.fallback_handler(write, add_to_fallback_set=False)(target, *args)
        return target

    in_place = getattr(getattr(torch.ops, library.ns), name).default
    _register(copying, in_place, lower, lambda node: gains(node) and is_safe_in_place(node))


def _register(copying: Any, in_place: Any, lower: Callable[..., Any], check: Any) -> None:
    lowering.register_lowering(in_place, type_promotion_kind=None)(lower)
    reinplace.inplaceable_ops[copying] = reinplace.InplaceableOp(in_place, 0, check)


def is_safe_in_place(write: Any) -> bool:
    """Whether nothing needs what the write overwrites, and nothing overwrites its result early."""
    destination = write.args[0]
    memory = memory_of(destination)
    if is_view(destination) and _may_overlap_itself(write):
        return False
    if any(reader > write for reader, _ in reads_of(base_of(destination))):
        return False
    if not is_input(memory):
        return True
    store = stores_of(write.graph).get(memory)
    if store is None:
        return False
    if base_of(store.args[1]) is not write:
        return all(reader < store for reader, _ in reads_of(write))
    # What is returned of it must be meant as the input, and not as a copy for the backward pass.
    owners = owners_of(write.graph)
    returned = (label for _, label, result in results_of(write.graph) if base_of(result) is write)
    is_meant = all(label in owners and owners[label].is_input for label in returned)
    return is_meant and _stores_in_step(store, write)


def _stores_in_step(store: Any, write: Any) -> bool:
    """Whether, with the write done in place, the store would put each element where it lies."""
    x, source = store.args[:2]
    lineage = [*lineage_of(source), *lineage_of(write.args[0])]
    writes = [node for node in lineage if node is write or is_in_place(node)]
    pairs = [(source, x), *((each, each.args[0]) for each in writes)]
    return not any(map(is_view, lineage)) or all(
        statically_known_true(sym_eq(a.meta["val"].stride(), b.meta["val"].stride()))
        for a, b in pairs
    )


def _may_overlap_itself(write: Any) -> bool:
    """Whether the tensor that a copying write starts from may, as after `expand` or `unfold`."""
    # For our own in-place functions, that was checked of the very view that they write.
    if namespace_of(write) == "torch_inplace":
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


def reads_in_step(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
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
