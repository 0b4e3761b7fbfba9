"""Tells torch.compile and torch.export what an in-place write means.

Both trace a write as a copy with the write applied, which Inductor later turns back. PyTorch's own
rule for custom operators (2.11 to 2.14) finds a view by its offset in the storage, which a compiled
graph neither guards nor keeps, and so it silently writes to the wrong place. Here a view is found
by its offset from its base, and the traced copy is right wherever the base itself lies.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_inplace import _torch_private
from torch_inplace._compiler.fingerprint import fingerprint
from torch_inplace._extension import C, ops
from torch_inplace._torch_private import Functionalization

_LIBRARY = torch.library.Library("torch_inplace", "FRAGMENT")
_VIEW = "SymInt[] base_stride, SymInt[] size, SymInt[] stride, SymInt offset"
# For each write: its copying and its in-place operator on a view of a base, and the write itself.
_WRITES: list[tuple[Any, Any, Any]] = []


def _check_view(base: Tensor, base_stride: Any, size: Any, stride: Any, offset: Any) -> None:
    """A saved program could name these operators with any numbers."""
    C.check_operand(base, "the base")
    numbers = [*base.shape, *base_stride, *size, *stride, offset]
    if not all(type(number) is int for number in numbers):
        return

    def reach(sizes: Sequence[int], strides: Sequence[int]) -> int:
        return sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))

    fits = len(base_stride) == base.dim() and len(size) == len(stride) and min(numbers) >= 0
    if not (fits and (0 in size or offset + reach(size, stride) <= reach(base.shape, base_stride))):
        raise ValueError(
            f"a view of shape {size} and strides {stride} at offset {offset} does not lie within "
            f"a base of shape {list(base.shape)} and strides {base_stride}"
        )


def _define_view_operators(name: str, write: Any) -> tuple[Any, Any]:
    """Defines `write` on a strided view of a base, returning a copy of the base or the base."""

    def in_place(
        base: Tensor,
        base_stride: Sequence[int],
        size: Sequence[int],
        stride: Sequence[int],
        offset: int,
        *args: Any,
    ) -> Tensor:
        _check_view(base, base_stride, size, stride, offset)
        write(base.as_strided(size, stride, base.storage_offset() + offset), *args)
        return base

    def fake(base: Tensor, base_stride: Sequence[int], *_: Any) -> Tensor:
        return base.new_empty_strided(base.shape, base_stride)

    def copying(base: Tensor, base_stride: Sequence[int], *args: Any) -> Tensor:
        _check_view(base, base_stride, *args[:3])
        for argument in args:
            if isinstance(argument, Tensor):
                C.check_operand(argument, "an argument")
        if base.is_contiguous() and list(base.stride()) == base_stride:
            return in_place(ops._copy.default(base), base_stride, *args)
        return in_place(fake(base, base_stride).copy_(base), base_stride, *args)

    rest = f"base, {_VIEW}, {_torch_private.parameters_after_first(write)}"
    _LIBRARY.define(f"{name}(Tensor {rest}) -> Tensor", tags=[torch.Tag.needs_exact_strides])
    _LIBRARY.define(f"{name}_(Tensor(a!) {rest}) -> Tensor(a!)")
    for key in ("CompositeExplicitAutograd", "AutogradNestedTensor"):
        _LIBRARY.impl(name, copying, key)
    _LIBRARY.impl(f"{name}_", in_place, "CompositeImplicitAutograd")
    torch.library.register_fake(f"torch_inplace::{name}", fake, lib=_LIBRARY)
    return getattr(ops, name).default, getattr(ops, f"{name}_").default


def _is_plain_view(view: Tensor, base: Tensor) -> bool:
    """Whether sizes, strides and an offset say all there is to say about the view."""
    lazy = any(tensor.is_conj() or tensor.is_neg() for tensor in (view, base))
    return view.dtype == base.dtype and not lazy


def _register(name: str, write: Any, write_copy: Callable[..., Tensor], check: Any) -> None:
    copying, in_place = _define_view_operators(name, write)
    _WRITES.append((copying, in_place, write))

    def functionalize(tracer: Functionalization, x: Tensor, *args: Any) -> None:
        base = tracer.base_of(x)
        whole, view, *values = (tracer.value_of(argument) for argument in (base, x, *args))
        check(view, *values)
        # An exported graph is for other runtimes to read, which know nothing of strides.
        if base is not None and not torch.compiler.is_exporting() and _is_plain_view(view, whole):
            offset = _torch_private.traced_offset(view, whole)
            if offset is not None:
                geometry = whole.stride(), view.shape, view.stride(), offset
                tracer.assign(base, copying, whole, *geometry, *values)
                return
        tracer.assign(x, write_copy, view, *values)

    _torch_private.register_functionalization(_LIBRARY, write, functionalize)
    _torch_private.call_when_traced(_LIBRARY, copying, _prepare_compiler)


def _select_copy(x: Tensor, cond: Tensor, t: Tensor | None, e: Tensor | None) -> Tensor:
    chosen: Tensor = ops._select.default(cond, x if t is None else t, x if e is None else e)
    return chosen


def _prepare_compiler(shapes: Any) -> None:
    """Waits for a trace, since the compiler is slow to import and keeps its settings by thread."""
    _torch_private.add_to_cache_keys("torch_inplace", fingerprint())
    if _torch_private.is_inductor_loaded():
        from torch_inplace._compiler import patches

        _prepare_inductor()
        if shapes is not None:
            patches.allow_repeated_masks(shapes)
    if _torch_private.is_being_traced() and not torch.compiler.is_exporting():
        from torch_inplace._compiler import overlaps

        overlaps.guard_overlapping_inputs()


@functools.cache
def _prepare_inductor() -> None:
    from torch_inplace._compiler import in_place, loops, patches

    patches.mend_inductor()
    copying, write = ops._scatter.default, ops._scatter_.default
    in_place.write_whole_in_place(_LIBRARY, copying, write, loops.gains_in_place)
    for operators in _WRITES:
        in_place.write_in_place(*operators)


_register("_scatter_view", ops._scatter_.default, ops._scatter.default, C.fake._scatter_)
_register("_select_view", ops._select_.default, _select_copy, C.fake._select_)
_torch_private.decompose_writes_before_functionalization(_LIBRARY)
for _name in vars(C.fake):
    if not _name.startswith("__"):
        _torch_private.call_when_traced(_LIBRARY, getattr(ops, _name).default, _prepare_compiler)
