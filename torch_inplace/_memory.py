"""Copies and fresh tensors. No result shares memory with an input or with another result."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._convert import Indices, Values, as_sizes, as_values, device_of, is_empty_list
from torch_inplace._extension import C, ops


def deep_copy(x: Values) -> Tensor:
    """Returns a copy of `x` that, unlike `clone`, torch.compile cannot optimise away.

    >>> deep_copy([1, 2])
    tensor([1, 2])
    """
    if not is_dynamo_compiling():
        result: Tensor | None = C.deep_copy(x)
        if result is not None:
            return result
    copy: Tensor = ops.deep_copy.default(as_values(x, "x"))
    return copy


def concat(tensors: Sequence[Values]) -> Tensor:
    """Joins tensors of one dtype along axis 0.

    >>> concat([torch.tensor([1, 2]), [3]])
    tensor([1, 2, 3])
    """
    if not is_dynamo_compiling():
        result: Tensor | None = C.concat(tensors)
        if result is not None:
            return result
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"tensors must be a list or a tuple, not {type(tensors).__name__}")
    # An empty list has no rows, and cannot spell their shape or suggest a dtype.
    tensors = [part for part in tensors if not is_empty_list(part)] or tensors
    dtypes = [part.dtype for part in tensors if isinstance(part, Tensor)][:1]
    if not dtypes:
        guesses = [as_values(part, "tensors") for part in tensors]
        dtypes = [guess.dtype for guess in guesses if guess.numel() > 0]
    dtype = functools.reduce(torch.promote_types, dtypes) if dtypes else None
    device = device_of(*tensors) if any(not isinstance(p, Tensor) for p in tensors) else None
    joined: Tensor = ops.concat.default([as_values(p, "tensors", dtype, device) for p in tensors])
    return joined


def split(x: Values, sizes: Sequence[int] | Indices) -> list[Tensor]:
    """Cuts `x` along axis 0 into copies of the given lengths, which must sum to `len(x)`.

    >>> split([1, 2, 3], [1, 2])
    [tensor([1]), tensor([2, 3])]
    """
    if not is_dynamo_compiling():
        parts: list[Tensor] | None = C.split(x, sizes)
        if parts is not None:
            return parts
    if isinstance(sizes, int):
        raise ValueError(f"sizes must list each part's length, such as [{sizes}], not be a number")
    return list(ops.split.default(as_values(x, "x"), as_sizes(sizes, "sizes")))


def empty(
    shape: Sequence[int] | Indices,
    dtype: torch.dtype,
    init: bool = False,
    *,
    device: torch.device | str | int | None = None,
) -> Tensor:
    """Returns a fresh tensor: zeros if `init`, and else whatever the memory held.

    >>> empty([2], torch.int64, init=True)
    tensor([0, 0])
    """
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}")
    # Asking a factory function honours torch.set_default_device, in a compiled graph too.
    place = torch.empty(0, device=device).device
    fresh: Tensor = ops.empty.default(as_sizes(shape, "shape"), dtype, bool(init), device=place)
    return fresh


def empty_like(x: Values, init: bool | None = None) -> Tensor:
    """`empty` with the shape, dtype, device and layout of `x`.

    >>> empty_like([1.5, 2.5], init=True)
    tensor([0., 0.])
    """
    fresh: Tensor = ops.empty_like.default(as_values(x, "x"), bool(init))
    return fresh
