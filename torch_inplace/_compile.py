"""Tells torch.compile and torch.export what an in-place write means.

Both trace a write as a copy with the write applied, which Inductor later turns back. PyTorch's own
rule for custom operators (2.11 to 2.14) finds a view by its offset in the storage, which a compiled
graph neither guards nor keeps, and so it silently writes to the wrong place. Here a view is found
by its offset from its base, and the traced copy is right wherever the base itself lies.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_inplace import _torch_private
from torch_inplace._extension import C, ops
from torch_inplace._torch_private import Functionalization

_LIBRARY = torch.library.Library("torch_inplace", "FRAGMENT")
_VIEW = "SymInt[] base_stride, SymInt[] size, SymInt[] stride, SymInt offset"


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


def _register(name: str, write: Any, write_copy: Callable[..., Tensor]) -> None:
    copying, in_place = _define_view_operators(name, write)

    def functionalize(tracer: Functionalization, x: Tensor, *args: Any) -> None:
        base = tracer.base_of(x)
        whole, view, *values = (tracer.value_of(argument) for argument in (base, x, *args))
        # An exported graph is for other runtimes to read, which know nothing of strides.
        by_strides = not torch.compiler.is_exporting() and _is_plain_view(view, whole)
        offset = _torch_private.traced_offset(view, whole) if by_strides else None
        if offset is None:
            tracer.assign(x, write_copy, view, *values)
            return
        _torch_private.let_inductor_write_in_place(copying, in_place, write)
        geometry = whole.stride(), view.shape, view.stride(), offset
        tracer.assign(base, copying, whole, *geometry, *values)

    _torch_private.register_functionalization(write, functionalize)


def _select_copy(x: Tensor, cond: Tensor, t: Tensor | None, e: Tensor | None) -> Tensor:
    chosen: Tensor = ops._select.default(cond, x if t is None else t, x if e is None else e)
    return chosen


_register("_scatter_view", ops._scatter_.default, ops._scatter.default)
_register("_select_view", ops._select_.default, _select_copy)
