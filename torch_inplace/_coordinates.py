"""Writes and reads of the slices that coordinates name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._convert import (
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
from torch_inplace._extension import C, ops


def _as_coordinates(indices: Indices, rank: int, updates: Tensor) -> Tensor:
    # An empty list has no last axis to give a depth, so it takes the one that suits the updates.
    if is_empty_list(indices):
        depth = min(max(rank + 1 - updates.dim(), 0), rank)
        return torch.empty(0, depth, dtype=torch.int64, device="cpu")
    return as_indices(indices, "indices", updates)


def _tensor_scatter(name: str) -> Callable[[Any, Indices, Values, Mode], Tensor]:
    in_place = name.endswith("_")
    direct = C.direct_coordinates(name, "", in_place)
    operator = getattr(ops, name).default

    def scatter(tensor: Any, indices: Indices, updates: Values, mode: Mode) -> Tensor:
        if not is_dynamo_compiling():
            result: Tensor | None = direct(tensor, indices, updates, mode)
            if result is not None:
                return result
        if in_place:
            tensor = as_destination(tensor, "tensor")
        destination = as_values(tensor, "tensor", device=device_of(indices, updates))
        updates = as_updates(updates, "updates", destination, indices)
        indices = _as_coordinates(indices, destination.dim(), updates)
        written: Tensor = operator(destination, indices, updates, mode=as_mode(mode))
        return destination if in_place else written

    return scatter


_update, _update_ = (
    _tensor_scatter("tensor_scatter_update"),
    _tensor_scatter("tensor_scatter_update_"),
)
_add, _add_ = _tensor_scatter("tensor_scatter_add"), _tensor_scatter("tensor_scatter_add_")
_sub, _sub_ = _tensor_scatter("tensor_scatter_sub"), _tensor_scatter("tensor_scatter_sub_")
_mul, _mul_ = _tensor_scatter("tensor_scatter_mul"), _tensor_scatter("tensor_scatter_mul_")
_div, _div_ = _tensor_scatter("tensor_scatter_div"), _tensor_scatter("tensor_scatter_div_")
_min, _min_ = _tensor_scatter("tensor_scatter_min"), _tensor_scatter("tensor_scatter_min_")
_max, _max_ = _tensor_scatter("tensor_scatter_max"), _tensor_scatter("tensor_scatter_max_")


def tensor_scatter_update(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """Returns a copy of `tensor` with `tensor[indices[k]] = updates[k]` for each `k` in order.

    `indices` has shape `batch + (depth,)` and `updates` has `batch + tensor.shape[depth:]`, or is
    a number. With `mode` "raise" a coordinate outside `[0, n)` is an IndexError, "drop" skips its
    entry, and "wrap" takes it modulo `n`.

    >>> tensor_scatter_update([1, 2, 3], [[2], [0], [2]], [7, 8, 9])
    tensor([8, 2, 9])
    """
    return _update(tensor, indices, updates, mode)


def tensor_scatter_update_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_update` in place. Returns `tensor` itself.

    >>> tensor_scatter_update_(torch.tensor([1, 2, 3]), [[2], [0], [2]], [7, 8, 9])
    tensor([8, 2, 9])
    """
    return _update_(tensor, indices, updates, mode)


def tensor_scatter_add(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """As `tensor_scatter_update`, with `+=`. Sums are taken in index order.

    >>> tensor_scatter_add([1, 2, 3], [[2], [0], [2]], [1, 2, 3])
    tensor([3, 2, 7])
    """
    return _add(tensor, indices, updates, mode)


def tensor_scatter_add_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_add` in place. Returns `tensor` itself.

    >>> tensor_scatter_add_(torch.tensor([1, 2, 3]), [[2], [0], [2]], [1, 2, 3])
    tensor([3, 2, 7])
    """
    return _add_(tensor, indices, updates, mode)


def tensor_scatter_sub(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """As `tensor_scatter_update`, with `-=`.

    >>> tensor_scatter_sub([1, 2, 3], [[2], [2]], 1)
    tensor([1, 2, 1])
    """
    return _sub(tensor, indices, updates, mode)


def tensor_scatter_sub_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_sub` in place. Returns `tensor` itself.

    >>> tensor_scatter_sub_(torch.tensor([1, 2, 3]), [[2], [2]], 1)
    tensor([1, 2, 1])
    """
    return _sub_(tensor, indices, updates, mode)


def tensor_scatter_mul(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """As `tensor_scatter_update`, with `*=`.

    >>> tensor_scatter_mul([1, 2, 3], [[1], [1]], 2)
    tensor([1, 8, 3])
    """
    return _mul(tensor, indices, updates, mode)


def tensor_scatter_mul_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_mul` in place. Returns `tensor` itself.

    >>> tensor_scatter_mul_(torch.tensor([1, 2, 3]), [[1], [1]], 2)
    tensor([1, 8, 3])
    """
    return _mul_(tensor, indices, updates, mode)


def tensor_scatter_div(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """As `tensor_scatter_update`, with `/=`. Integers truncate, and refuse a zero divisor.

    >>> tensor_scatter_div([1, 2, 3], [[1], [2]], 2)
    tensor([1, 1, 1])
    """
    return _div(tensor, indices, updates, mode)


def tensor_scatter_div_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_div` in place. Returns `tensor` itself.

    >>> tensor_scatter_div_(torch.tensor([1, 2, 3]), [[1], [2]], 2)
    tensor([1, 1, 1])
    """
    return _div_(tensor, indices, updates, mode)


def tensor_scatter_min(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """As `tensor_scatter_update`, keeping the smaller value, or a NaN.

    >>> tensor_scatter_min([1, 2, 3], [[0], [2]], 2)
    tensor([1, 2, 2])
    """
    return _min(tensor, indices, updates, mode)


def tensor_scatter_min_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_min` in place. Returns `tensor` itself.

    >>> tensor_scatter_min_(torch.tensor([1, 2, 3]), [[0], [2]], 2)
    tensor([1, 2, 2])
    """
    return _min_(tensor, indices, updates, mode)


def tensor_scatter_max(
    tensor: Values, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """As `tensor_scatter_update`, keeping the larger value, or a NaN.

    >>> tensor_scatter_max([1, 2, 3], [[0], [2]], 2)
    tensor([2, 2, 3])
    """
    return _max(tensor, indices, updates, mode)


def tensor_scatter_max_(
    tensor: Tensor, indices: Indices, updates: Values, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_max` in place. Returns `tensor` itself.

    >>> tensor_scatter_max_(torch.tensor([1, 2, 3]), [[0], [2]], 2)
    tensor([2, 2, 3])
    """
    return _max_(tensor, indices, updates, mode)


tensor_scatter_nd_update = tensor_scatter_update
tensor_scatter_nd_add = tensor_scatter_add
tensor_scatter_nd_sub = tensor_scatter_sub
tensor_scatter_nd_min = tensor_scatter_min
tensor_scatter_nd_max = tensor_scatter_max


def scatter_nd(
    indices: Indices, updates: Values, shape: Sequence[int] | Indices, *, mode: Mode = "raise"
) -> Tensor:
    """`tensor_scatter_add` on zeros of the given shape and of `updates`' dtype.

    >>> scatter_nd([[0, 1], [1, 0], [0, 1]], [1, 2, 3], (2, 2))
    tensor([[0, 4],
            [2, 0]])
    """
    no_entries = is_empty_list(updates) and has_no_entries(indices)
    values = as_values(0.0 if no_entries else updates, "updates", device=device_of(indices))
    sizes = as_sizes(shape, "shape")
    coordinates = _as_coordinates(indices, len(sizes), values)
    result: Tensor = ops.scatter_nd.default(coordinates, values, sizes, mode=as_mode(mode))
    return result


def gather_nd(
    params: Values,
    indices: Indices,
    batch_dims: int = 0,
    *,
    mode: Mode = "raise",
    fill_value: Number = 0,
) -> Tensor:
    """Returns the slices `params[indices[k]]`. A dropped entry reads `fill_value`.

    The last axis of `indices` holds the coordinates, and its first `batch_dims` axes are shared
    with `params`.

    >>> gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    tensor([3, 2])
    >>> gather_nd([[1, 2], [3, 4]], [[1], [-1]], 1, mode="drop", fill_value=9)
    tensor([2, 9])
    """
    if not is_dynamo_compiling():
        result: Tensor | None = C.gather_nd(params, indices, batch_dims, mode, fill_value)
        if result is not None:
            return result
    source = as_values(params, "params", device=device_of(indices))
    slices: Tensor = ops.gather_nd.default(
        source,
        as_indices(indices, "indices", source),
        as_integer(batch_dims, "batch_dims"),
        mode=as_mode(mode),
        fill_value=as_number(fill_value, "fill_value", source.dtype),
    )
    return slices
