"""Copies and new tensors. No result shares memory with an input or with another result."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._api.convert import (
    Indices,
    Values,
    as_sizes,
    as_values,
    device_of,
    is_empty_list,
)
from torch_inplace._api.wrapper import is_jit_tracing, jit_sizes, wrapper
from torch_inplace._extension import C, ops


def _convert_deep_copy(x: Values) -> Tensor:
    copy: Tensor = ops.deep_copy.default(as_values(x, "x"))
    return copy


_deep_copy = wrapper("deep_copy", _convert_deep_copy, C.deep_copy)


def deep_copy(x: Values) -> Tensor:
    """Returns a copy of `x` that, unlike `clone`, torch.compile cannot optimise away.

        result[k] = x[k]

    Args:
        x: The values to copy.

    >>> deep_copy([1, 2])
    tensor([1, 2])
    """
    return _deep_copy[is_dynamo_compiling()](x)


def _convert_concat(tensors: Sequence[Values]) -> Tensor:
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


_concat = wrapper("concat", _convert_concat, C.concat)


def concat(tensors: Sequence[Values]) -> Tensor:
    """Joins tensors along axis 0.

        result = [*tensors[0], *tensors[1], ...]

    Args:
        tensors: A list or tuple of values that have one dtype, and one shape but for axis 0.

    >>> concat([torch.tensor([1, 2]), [3]])
    tensor([1, 2, 3])
    """
    return _concat[is_dynamo_compiling()](tensors)


def _convert_split(x: Values, sizes: Sequence[int] | Indices) -> list[Tensor]:
    if isinstance(sizes, int):
        raise ValueError(f"sizes must list each part's length, such as [{sizes}], not be a number")
    whole, lengths = as_values(x, "x"), as_sizes(sizes, "sizes")
    if is_jit_tracing():
        return [deep_copy(part) for part in whole.split_with_sizes(jit_sizes(sizes, lengths))]
    return list(ops.split.default(whole, lengths))


_split = wrapper("split", _convert_split, C.split)


def split(x: Values, sizes: Sequence[int] | Indices) -> list[Tensor]:
    """Cuts `x` along axis 0 into copies.

        result[k] = x[sum(sizes[:k]) : sum(sizes[: k + 1])]

    Args:
        x: The values to cut.
        sizes: The length of each part. None is negative, and they sum to `len(x)`.

    >>> split([1, 2, 3], [1, 2])
    [tensor([1]), tensor([2, 3])]
    """
    return _split[is_dynamo_compiling()](x, sizes)


def _convert_empty(shape: Any, dtype: torch.dtype, init: bool, device: Any) -> Tensor:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}")
    sizes = as_sizes(shape, "shape")
    if is_jit_tracing():  # which cannot record a device as an argument of our operators
        make = torch.zeros if init else torch.empty
        return make(jit_sizes(shape, sizes), dtype=dtype, device=device)
    # Asking a factory function honours torch.set_default_device, in a compiled graph too.
    place = torch.empty(0, device=device).device
    made: Tensor = ops.empty.default(sizes, dtype, bool(init), device=place)
    return made


_empty = wrapper("empty", _convert_empty)


def empty(
    shape: Sequence[int] | Indices,
    dtype: torch.dtype,
    init: bool = False,
    *,
    device: torch.device | str | int | None = None,
) -> Tensor:
    """Returns a new tensor.

        result[k] = 0 if init else whatever the memory held

    Args:
        shape: That of the result.
        dtype: That of the result.
        init: Whether to fill it with zeros.
        device: Where to put it; torch's default device if None.

    >>> empty([2], torch.int64, init=True)
    tensor([0, 0])
    """
    return _empty[is_dynamo_compiling()](shape, dtype, init, device)


def _convert_empty_like(x: Values, init: bool | None) -> Tensor:
    made: Tensor = ops.empty_like.default(as_values(x, "x"), bool(init))
    return made


_empty_like = wrapper("empty_like", _convert_empty_like)


def empty_like(x: Values, init: bool | None = None) -> Tensor:
    """Returns a new tensor like `x`.

        result[k] = 0 if init else whatever the memory held

    Args:
        x: What gives the result its shape, dtype, device and layout.
        init: Whether to fill it with zeros.

    >>> empty_like([1.5, 2.5], init=True)
    tensor([0., 0.])
    """
    return _empty_like[is_dynamo_compiling()](x, init)


def empty_cache() -> None:
    """Gives the freed CPU memory that is kept for later results back to the system.

    Live tensors are not affected. `TORCH_INPLACE_CACHE_MB`, set before the import, bounds what is
    kept, and 0 leaves all allocation to PyTorch.

    >>> empty_cache()
    """
    C.empty_cache()
