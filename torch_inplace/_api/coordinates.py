"""Writes and reads of the slices that coordinates name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import has_side_effect

from torch_inplace._api.convert import (
    Indices,
    Mode,
    Number,
    Values,
    as_destination,
    as_indices,
    as_integer,
    as_mode,
    as_number,
    as_sizes,
    as_updates,
    as_values,
    device_of,
    has_no_entries,
    is_empty_list,
)
from torch_inplace._api.help import mode_argument, with_arguments
from torch_inplace._api.wrapper import Forms, is_jit_tracing, jit_sizes, wrapper
from torch_inplace._extension import C, ops

_INDICES = """
    indices: Integers of shape `batch + (depth,)`. Each `indices[k]` is a coordinate on the first
        `depth` axes, and `k` runs over `batch` in row-major order. For `x[rows, columns]`, pass
        `torch.stack((rows, columns), dim=-1)`.
    """
_UPDATES = "updates: A number, or values of shape `batch + tensor.shape[depth:]`."
_MODE = mode_argument("[0, n)")
_in_place = with_arguments("tensor: The tensor to write.", _INDICES, _UPDATES, _MODE)
_on_a_copy = with_arguments(
    "tensor: The values to start from, which do not change.", _INDICES, _UPDATES, _MODE
)


def _has_axes(item: Any) -> bool:
    if not hasattr(item, "ndim") and hasattr(item, "__array__"):
        item = item.__array__()
    return getattr(item, "ndim", 0) > 0


def _as_indices(indices: Indices, indexed: Tensor) -> Tensor:
    # The two readings are each other's transpose, so shapes alone cannot always expose a mistake.
    if isinstance(indices, tuple) and any(_has_axes(item) for item in indices):
        raise TypeError(
            "indices is a tuple that holds tensors or arrays, which is ambiguous. For the meaning "
            "of x[rows, columns], pass torch.stack(indices, dim=-1). For one coordinate in each "
            "item, pass a list."
        )
    return as_indices(indices, "indices", indexed)


def _as_coordinates(indices: Indices, rank: int, updates: Tensor) -> Tensor:
    # An empty list has no last axis to give a depth, so it takes the one that suits the updates.
    if is_empty_list(indices):
        depth = min(max(rank + 1 - updates.dim(), 0), rank)
        return torch.empty(0, depth, dtype=torch.int64, device="cpu")
    return _as_indices(indices, updates)


def _tensor_scatter(reduction: str) -> Forms[Tensor]:
    name = f"tensor_scatter_{reduction}"
    in_place, operator = name.endswith("_"), getattr(ops, name).default

    def scatter(tensor: Any, indices: Indices, updates: Values, mode: Mode) -> Tensor:
        if in_place:
            tensor = as_destination(tensor, "tensor")
        destination = as_values(tensor, "tensor", device=device_of(indices, updates))
        updates = as_updates(updates, "updates", destination, indices)
        indices = _as_coordinates(indices, destination.dim(), updates)
        written: Tensor = operator(destination, indices, updates, mode=as_mode(mode))
        return destination if in_place else written

    return wrapper(name, scatter, C.direct_coordinates(name, "", in_place))


def _convert_scatter_nd(indices: Indices, updates: Values, shape: Any, mode: Mode) -> Tensor:
    no_entries = is_empty_list(updates) and has_no_entries(indices)
    values = as_values(0.0 if no_entries else updates, "updates", device=device_of(indices))
    sizes = as_sizes(shape, "shape")
    coordinates = _as_coordinates(indices, len(sizes), values)
    if is_jit_tracing():
        zeros = values.new_zeros(jit_sizes(shape, sizes))
        return tensor_scatter_add(zeros, coordinates, values, mode=mode)
    result: Tensor = ops.scatter_nd.default(coordinates, values, sizes, mode=as_mode(mode))
    return result


def _convert_gather_nd(
    params: Values, indices: Indices, batch_dims: int, mode: Mode, fill_value: Number
) -> Tensor:
    source = as_values(params, "params", device=device_of(indices))
    slices: Tensor = ops.gather_nd.default(
        source,
        _as_indices(indices, source),
        as_integer(batch_dims, "batch_dims"),
        mode=as_mode(mode),
        fill_value=as_number(fill_value, "fill_value", source.dtype),
    )
    return slices


_update, _update_ = _tensor_scatter("update"), _tensor_scatter("update_")
_add, _add_ = _tensor_scatter("add"), _tensor_scatter("add_")
_sub, _sub_ = _tensor_scatter("sub"), _tensor_scatter("sub_")
_mul, _mul_ = _tensor_scatter("mul"), _tensor_scatter("mul_")
_div, _div_ = _tensor_scatter("div"), _tensor_scatter("div_")
_min, _min_ = _tensor_scatter("min"), _tensor_scatter("min_")
_max, _max_ = _tensor_scatter("max"), _tensor_scatter("max_")
_scatter_nd = wrapper("scatter_nd", _convert_scatter_nd)
_gather_nd = wrapper("gather_nd", _convert_gather_nd, C.gather_nd)


@_on_a_copy
def tensor_scatter_update(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Sets slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] = updates[k]

    >>> tensor_scatter_update([1, 2, 3], [[2], [0], [2]], [7, 8, 9])
    tensor([8, 2, 9])
    """
    return _update[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_update_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Sets slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] = updates[k]

    >>> tensor_scatter_update_(torch.tensor([1, 2, 3]), [[2], [0], [2]], [7, 8, 9])
    tensor([8, 2, 9])
    """
    return _update_[is_dynamo_compiling()](tensor, indices, updates, mode)


@_on_a_copy
def tensor_scatter_add(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Adds to slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] += updates[k]

    >>> tensor_scatter_add([1, 2, 3], [[2], [0], [2]], [1, 2, 3])
    tensor([3, 2, 7])
    """
    return _add[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_add_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Adds to slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] += updates[k]

    >>> tensor_scatter_add_(torch.tensor([1, 2, 3]), [[2], [0], [2]], [1, 2, 3])
    tensor([3, 2, 7])
    """
    return _add_[is_dynamo_compiling()](tensor, indices, updates, mode)


@_on_a_copy
def tensor_scatter_sub(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Subtracts from slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] -= updates[k]

    >>> tensor_scatter_sub([1, 2, 3], [[2], [2]], 1)
    tensor([1, 2, 1])
    """
    return _sub[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_sub_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Subtracts from slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] -= updates[k]

    >>> tensor_scatter_sub_(torch.tensor([1, 2, 3]), [[2], [2]], 1)
    tensor([1, 2, 1])
    """
    return _sub_[is_dynamo_compiling()](tensor, indices, updates, mode)


@_on_a_copy
def tensor_scatter_mul(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Multiplies slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] *= updates[k]

    >>> tensor_scatter_mul([1, 2, 3], [[1], [1]], 2)
    tensor([1, 8, 3])
    """
    return _mul[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_mul_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Multiplies slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] *= updates[k]

    >>> tensor_scatter_mul_(torch.tensor([1, 2, 3]), [[1], [1]], 2)
    tensor([1, 8, 3])
    """
    return _mul_[is_dynamo_compiling()](tensor, indices, updates, mode)


@_on_a_copy
def tensor_scatter_div(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Divides slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] /= updates[k]

    Integers truncate, and a zero divisor among them is a ValueError.

    >>> tensor_scatter_div([1, 2, 3], [[1], [2]], 2)
    tensor([1, 1, 1])
    """
    return _div[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_div_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Divides slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] /= updates[k]

    Integers truncate, and a zero divisor among them is a ValueError.

    >>> tensor_scatter_div_(torch.tensor([1, 2, 3]), [[1], [2]], 2)
    tensor([1, 1, 1])
    """
    return _div_[is_dynamo_compiling()](tensor, indices, updates, mode)


@_on_a_copy
def tensor_scatter_min(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Keeps the smaller values in slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] = minimum(copy[indices[k]], updates[k])

    A NaN on either side is passed on.

    >>> tensor_scatter_min([1, 2, 3], [[0], [2]], 2)
    tensor([1, 2, 2])
    """
    return _min[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_min_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Keeps the smaller values in slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] = minimum(tensor[indices[k]], updates[k])

    A NaN on either side is passed on.

    >>> tensor_scatter_min_(torch.tensor([1, 2, 3]), [[0], [2]], 2)
    tensor([1, 2, 2])
    """
    return _min_[is_dynamo_compiling()](tensor, indices, updates, mode)


@_on_a_copy
def tensor_scatter_max(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Keeps the larger values in slices of a copy of `tensor`, and returns the copy.

        for k in order:  copy[indices[k]] = maximum(copy[indices[k]], updates[k])

    A NaN on either side is passed on.

    >>> tensor_scatter_max([1, 2, 3], [[0], [2]], 2)
    tensor([2, 2, 3])
    """
    return _max[is_dynamo_compiling()](tensor, indices, updates, mode)


@has_side_effect
@_in_place
def tensor_scatter_max_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Keeps the larger values in slices of `tensor`, and returns `tensor` itself.

        for k in order:  tensor[indices[k]] = maximum(tensor[indices[k]], updates[k])

    A NaN on either side is passed on.

    >>> tensor_scatter_max_(torch.tensor([1, 2, 3]), [[0], [2]], 2)
    tensor([2, 2, 3])
    """
    return _max_[is_dynamo_compiling()](tensor, indices, updates, mode)


tensor_scatter_nd_update = tensor_scatter_update
tensor_scatter_nd_add = tensor_scatter_add
tensor_scatter_nd_sub = tensor_scatter_sub
tensor_scatter_nd_min = tensor_scatter_min
tensor_scatter_nd_max = tensor_scatter_max


@with_arguments(
    _INDICES,
    "updates: A number, or values of shape `batch + shape[depth:]`. The result has their dtype.",
    "shape: That of the result.",
    _MODE,
)
def scatter_nd(
    indices: Indices, updates: Values, shape: Sequence[int] | Indices, *, mode: Mode = "raise"
) -> Tensor:
    """Adds updates into zeros.

        result = zeros(shape)
        for k in order:  result[indices[k]] += updates[k]

    >>> scatter_nd([[0, 1], [1, 0], [0, 1]], [1, 2, 3], (2, 2))
    tensor([[0, 4],
            [2, 0]])
    """
    return _scatter_nd[is_dynamo_compiling()](indices, updates, shape, mode)


@with_arguments(
    "params: The values to read.",
    _INDICES,
    "batch_dims: How many leading axes `params` and `indices` share. Coordinates start after them.",
    _MODE,
    "fill_value: What a dropped coordinate reads.",
)
def gather_nd(
    params: Values,
    indices: Indices,
    batch_dims: int = 0,
    *,
    mode: Mode = "raise",
    fill_value: Number = 0,
) -> Tensor:
    """Returns a copy of the slices of `params` that coordinates name.

        result[k] = params[indices[k]]
        result[b, k] = params[b][indices[b, k]]    # with batch_dims=1

    As with `alias_inplace_read`, its backward step costs only the slices that it read.

    >>> gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    tensor([3, 2])
    >>> gather_nd([[1, 2], [3, 4]], [[1], [-1]], 1, mode="drop", fill_value=9)
    tensor([2, 9])
    """
    return _gather_nd[is_dynamo_compiling()](params, indices, batch_dims, mode, fill_value)
