"""PyTorch's indexed reads and writes, with the plain loop's result.

Each function has the name and the arguments of PyTorch's own, and one more. `bounds` says what
becomes of an index out of range:

    "assert"   an IndexError with nothing written; on a GPU, a device assertion that needs no wait
    "raise"    an IndexError on a GPU too
    "drop"     it is skipped, and reads as zero
    "wrap"     it is taken modulo the size

Updates are combined in the row-major order of the index, and one that is overwritten gets no
gradient. The formulas below show `dim=0`. As in PyTorch, `axis` is another name for `dim`.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import has_side_effect

from torch_inplace._api.convert import (
    Indices,
    Mode,
    Number,
    Values,
    as_indices,
    as_values,
    device_of,
    is_number,
)
from torch_inplace._api.embeddings import embedding, embedding_bag
from torch_inplace._api.keywords import REQUIRED, axis_as_dim
from torch_inplace._api.spelling import SPELLINGS, as_flag, checked_positions, store

__all__ = [
    "embedding",
    "embedding_bag",
    "gather",
    "index_add",
    "index_add_",
    "index_copy",
    "index_copy_",
    "index_put",
    "index_put_",
    "index_reduce",
    "index_reduce_",
    "index_select",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_reduce",
    "scatter_reduce_",
    "take_along_dim",
]

_index_select, _gather = SPELLINGS["_index_select"], SPELLINGS["_gather_elements"]
_take_along_dim = SPELLINGS["_take_along_dim"]
_index_add, _index_add_ = SPELLINGS["_index_add"], SPELLINGS["_index_add_"]
_index_copy, _index_copy_ = SPELLINGS["_index_copy"], SPELLINGS["_index_copy_"]
_index_reduce, _index_reduce_ = SPELLINGS["_index_reduce"], SPELLINGS["_index_reduce_"]
_index_put, _index_put_ = SPELLINGS["_index_put"], SPELLINGS["_index_put_"]
_scatter_elements, _scatter_elements_ = (
    SPELLINGS["_scatter_elements"],
    SPELLINGS["_scatter_elements_"],
)
_scatter_number, _scatter_number_ = SPELLINGS["_scatter_number"], SPELLINGS["_scatter_number_"]
_scatter_reduce, _scatter_reduce_ = SPELLINGS["_scatter_reduce"], SPELLINGS["_scatter_reduce_"]


def index_select(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    *,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.index_select`. Its gradient is an ordered sum.

        result[k] = input[index[k]]

    >>> index_select(torch.tensor([5, 6, 7]), 0, [2, -1, 0], bounds="drop")
    tensor([7, 0, 5])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _index_select[is_dynamo_compiling()](input, dim, index, bounds)
    return result if out is None else store(result, out)


def gather(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    *,
    sparse_grad: bool = False,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.gather`. Its gradient is an ordered sum.

        result[k][j] = input[index[k][j]][j]

    >>> gather(torch.tensor([[1, 2], [3, 4]]), 0, [[1, 0]])
    tensor([[3, 2]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _gather[is_dynamo_compiling()](input, dim, index, bounds)
    if sparse_grad is not False and as_flag(sparse_grad, "sparse_grad") and result.requires_grad:
        result = _gather_with_sparse_gradient(input, dim, index, bounds)
    return result if out is None else store(result, out)


def _gather_with_sparse_gradient(input: Values, dim: int, index: Indices, bounds: Mode) -> Tensor:
    """PyTorch's own only lists the entries, so there is no sum to put in order."""
    x = as_values(input, "input", device=device_of(index))
    size = x.shape[dim] if x.dim() > 0 else 1
    positions = checked_positions(as_indices(index, "index", x).long(), size, bounds).to(x.device)
    read = torch.gather(x, dim, positions.clamp_min(0), sparse_grad=True)
    return read.masked_fill(positions < 0, 0) if bounds == "drop" else read


def take_along_dim(
    input: Values,
    indices: Indices,
    dim: int | None = None,
    *,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.take_along_dim`: a `gather` that broadcasts, and counts negative indices from the end.

        result[k][j] = input[indices[k][j]][j]

    >>> take_along_dim(torch.tensor([[1, 2], [3, 4]]), [[-1]], 0)
    tensor([[3, 4]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _take_along_dim[is_dynamo_compiling()](input, indices, dim, bounds)
    return result if out is None else store(result, out)


def index_add(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    source: Values = REQUIRED,
    *,
    alpha: Number = 1,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.index_add`, which returns a written copy of `input`.

        for k in order:  copy[index[k]] += alpha * source[k]

    >>> index_add(torch.zeros(3), 0, [2, 0, 2], [1, 2, 3], alpha=2)
    tensor([4., 0., 8.])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _index_add[is_dynamo_compiling()](input, dim, index, source, alpha, bounds)
    return result if out is None else store(result, out)


@has_side_effect
def index_add_(
    input: Tensor,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    source: Values = REQUIRED,
    *,
    alpha: Number = 1,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`Tensor.index_add_`, which writes `input` and returns it.

        for k in order:  input[index[k]] += alpha * source[k]

    >>> index_add_(torch.zeros(3), 0, [2, 0, 2], [1, 2, 3], alpha=2)
    tensor([4., 0., 8.])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    return _index_add_[is_dynamo_compiling()](input, dim, index, source, alpha, bounds)


def index_copy(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    source: Values = REQUIRED,
    *,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.index_copy`, which returns a written copy of `input`.

        for k in order:  copy[index[k]] = source[k]

    >>> index_copy(torch.zeros(3), 0, [2, 0, 2], [1, 2, 3])
    tensor([2., 0., 3.])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _index_copy[is_dynamo_compiling()](input, dim, index, source, bounds)
    return result if out is None else store(result, out)


@has_side_effect
def index_copy_(
    input: Tensor,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    source: Values = REQUIRED,
    *,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`Tensor.index_copy_`, which writes `input` and returns it.

        for k in order:  input[index[k]] = source[k]

    >>> index_copy_(torch.zeros(3), 0, [2, 0, 2], [1, 2, 3])
    tensor([2., 0., 3.])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    return _index_copy_[is_dynamo_compiling()](input, dim, index, source, bounds)


def index_reduce(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    source: Values = REQUIRED,
    reduce: str = REQUIRED,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.index_reduce`, which returns a written copy of `input`.

        for k in order:  copy[index[k]] = reduce(copy[index[k]], source[k])

    >>> index_reduce(torch.ones(3), 0, [2, 0, 2], [1, 2, 4], "mean", include_self=False)
    tensor([2.0000, 1.0000, 2.5000])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _index_reduce[is_dynamo_compiling()](
        input, dim, index, source, reduce, include_self, bounds
    )
    return result if out is None else store(result, out)


@has_side_effect
def index_reduce_(
    input: Tensor,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    source: Values = REQUIRED,
    reduce: str = REQUIRED,
    *,
    include_self: bool = True,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`Tensor.index_reduce_`, which writes `input` and returns it.

        for k in order:  input[index[k]] = reduce(input[index[k]], source[k])

    >>> index_reduce_(torch.ones(3), 0, [2, 0, 2], [1, 2, 4], "mean", include_self=False)
    tensor([2.0000, 1.0000, 2.5000])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    return _index_reduce_[is_dynamo_compiling()](
        input, dim, index, source, reduce, include_self, bounds
    )


def index_put(
    input: Values,
    indices: Sequence[Indices | int | None],
    values: Values,
    accumulate: bool = False,
    *,
    bounds: Mode = "assert",
) -> Tensor:
    """`torch.index_put`, which returns a written copy of `input`.

        for k in order:  copy[indices[0][k], indices[1][k], ...] = values[k]

    >>> index_put(torch.zeros(1, 3), (None, [-1, -1]), [1, 2], accumulate=True)
    tensor([[0., 0., 3.]])
    """
    return _index_put[is_dynamo_compiling()](input, indices, values, accumulate, bounds)


@has_side_effect
def index_put_(
    input: Tensor,
    indices: Sequence[Indices | int | None],
    values: Values,
    accumulate: bool = False,
    *,
    bounds: Mode = "assert",
) -> Tensor:
    """`Tensor.index_put_`, which writes `input` and returns it.

        for k in order:  input[indices[0][k], indices[1][k], ...] = values[k]

    >>> index_put_(torch.zeros(1, 3), (None, [-1, -1]), [1, 2], accumulate=True)
    tensor([[0., 0., 3.]])
    """
    return _index_put_[is_dynamo_compiling()](input, indices, values, accumulate, bounds)


def scatter(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    src: Values | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.scatter`, which returns a written copy of `input`.

        for k in order:  copy[index[k][j]][j] = src[k][j]

    >>> scatter(torch.zeros(1, 3), 1, [[2, 0, 2]], [[1, 2, 3]])
    tensor([[2., 0., 3.]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    updates = src if value is None and src is not None else _only_one(src, value)
    has_values = isinstance(src, Tensor) or not (src is None or is_number(src))
    write = _scatter_elements if has_values else _scatter_number
    result = write[is_dynamo_compiling()](input, dim, index, updates, reduce, bounds)
    return result if out is None else store(result, out)


@has_side_effect
def scatter_(
    input: Tensor,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    src: Values | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`Tensor.scatter_`, which writes `input` and returns it.

        for k in order:  input[index[k][j]][j] = src[k][j]

    >>> scatter_(torch.zeros(1, 3), 1, [[2, 0, 2]], [[1, 2, 3]])
    tensor([[2., 0., 3.]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    updates = src if value is None and src is not None else _only_one(src, value)
    has_values = isinstance(src, Tensor) or not (src is None or is_number(src))
    write = _scatter_elements_ if has_values else _scatter_number_
    return write[is_dynamo_compiling()](input, dim, index, updates, reduce, bounds)


def scatter_add(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    src: Values = REQUIRED,
    *,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.scatter_add`, which returns a written copy of `input`.

        for k in order:  copy[index[k][j]][j] += src[k][j]

    >>> scatter_add(torch.zeros(1, 3), 1, [[2, 0, 2]], [[1, 2, 3]])
    tensor([[2., 0., 4.]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _scatter_elements[is_dynamo_compiling()](input, dim, index, src, "add", bounds)
    return result if out is None else store(result, out)


@has_side_effect
def scatter_add_(
    input: Tensor,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    src: Values = REQUIRED,
    *,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`Tensor.scatter_add_`, which writes `input` and returns it.

        for k in order:  input[index[k][j]][j] += src[k][j]

    >>> scatter_add_(torch.zeros(1, 3), 1, [[2, 0, 2]], [[1, 2, 3]])
    tensor([[2., 0., 4.]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    return _scatter_elements_[is_dynamo_compiling()](input, dim, index, src, "add", bounds)


def scatter_reduce(
    input: Values,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    src: Values = REQUIRED,
    reduce: str = REQUIRED,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`torch.scatter_reduce`, which returns a written copy of `input`.

        for k in order:  copy[index[k][j]][j] = reduce(copy[index[k][j]][j], src[k][j])

    >>> scatter_reduce(torch.ones(1, 3), 1, [[2, 0, 2]], [[-1, 2, -3]], "amax", include_self=False)
    tensor([[ 2.,  1., -1.]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    result = _scatter_reduce[is_dynamo_compiling()](
        input, dim, index, src, reduce, include_self, bounds
    )
    return result if out is None else store(result, out)


@has_side_effect
def scatter_reduce_(
    input: Tensor,
    dim: int = REQUIRED,
    index: Indices = REQUIRED,
    src: Values = REQUIRED,
    reduce: str = REQUIRED,
    *,
    include_self: bool = True,
    bounds: Mode = "assert",
    axis: int | None = None,
) -> Tensor:
    """`Tensor.scatter_reduce_`, which writes `input` and returns it.

        for k in order:  input[index[k][j]][j] = reduce(input[index[k][j]][j], src[k][j])

    >>> scatter_reduce_(torch.ones(1, 3), 1, [[2, 0, 2]], [[-1, 2, -3]], "amax", include_self=False)
    tensor([[ 2.,  1., -1.]])
    """
    if axis is not None:
        dim = axis_as_dim(axis, dim)
    return _scatter_reduce_[is_dynamo_compiling()](
        input, dim, index, src, reduce, include_self, bounds
    )


def _only_one(src: Values | None, value: Number | None) -> Values:
    if src is not None or value is None:
        raise TypeError("scatter takes either src or value")
    return value
