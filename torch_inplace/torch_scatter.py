"""The functions of torch_scatter 2.1.2, with the plain loop's result.

    import torch_inplace.torch_scatter as torch_scatter

`index` is broadcast to `src`: a vector lies along `dim`, and any other shape is matched from the
first axis. An `out` takes part in the result, except in the `_csr` functions, which overwrite it.
An empty group gives 0, or 1 for a product, and `src.size(dim)` as the position of its min or max.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import has_side_effect

from torch_inplace._api import composites
from torch_inplace._api.convert import Indices, Values
from torch_inplace._api.members import (
    Members,
    by_index,
    by_offsets,
    by_sorted_index,
    spread_by_index,
    spread_by_offsets,
)
from torch_inplace._api.wrapper import Ways, wrapper

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]

_Pair = tuple[Tensor, Tensor]


@has_side_effect
def scatter_sum(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Sums each group.

    >>> scatter_sum([1, 5, 2], [2, 0, 2])
    tensor([5, 0, 3])
    """
    return _scatter[is_dynamo_compiling()](src, index, dim, out, dim_size, "sum")


@has_side_effect
def scatter_add(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for `scatter_sum`.

    >>> scatter_add([1, 5, 2], [2, 0, 2])
    tensor([5, 0, 3])
    """
    return _scatter[is_dynamo_compiling()](src, index, dim, out, dim_size, "sum")


@has_side_effect
def scatter_mul(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Multiplies each group.

    >>> scatter_mul([1, 5, 2], [2, 0, 2])
    tensor([5, 1, 2])
    """
    return _scatter[is_dynamo_compiling()](src, index, dim, out, dim_size, "mul")


@has_side_effect
def scatter_mean(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Averages each group. Integers round down.

    >>> scatter_mean([1, 5, 2], [2, 0, 2])
    tensor([5, 0, 1])
    """
    return _scatter[is_dynamo_compiling()](src, index, dim, out, dim_size, "mean")


@has_side_effect
def scatter_min(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> _Pair:
    """Returns each group's smallest member and its position, which alone gets the gradient.

    >>> scatter_min([1, 5, 2], [2, 0, 2])
    (tensor([5, 0, 1]), tensor([1, 3, 0]))
    """
    return _scatter_min[is_dynamo_compiling()](src, index, dim, out, dim_size)


@has_side_effect
def scatter_max(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> _Pair:
    """Returns each group's largest member and its position, which alone gets the gradient.

    >>> scatter_max([1, 5, 2], [2, 0, 2])
    (tensor([5, 0, 2]), tensor([1, 3, 2]))
    """
    return _scatter_max[is_dynamo_compiling()](src, index, dim, out, dim_size)


@has_side_effect
def scatter(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces each group by "sum", "add", "mul", "mean", "min" or "max".

    >>> scatter([1, 5, 2], [2, 0, 2], reduce="max")
    tensor([5, 0, 2])
    """
    return _scatter[is_dynamo_compiling()](src, index, dim, out, dim_size, reduce)


@has_side_effect
def segment_sum_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Sums each group of a sorted index, along its last axis.

    >>> segment_sum_coo([5, 1, 2], [0, 2, 2])
    tensor([5, 0, 3])
    """
    return _segment_coo[is_dynamo_compiling()](src, index, out, dim_size, "sum")


@has_side_effect
def segment_add_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`.

    >>> segment_add_coo([5, 1, 2], [0, 2, 2])
    tensor([5, 0, 3])
    """
    return _segment_coo[is_dynamo_compiling()](src, index, out, dim_size, "sum")


@has_side_effect
def segment_mean_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Averages each group of a sorted index, along its last axis. Integers round down.

    >>> segment_mean_coo([5, 1, 2], [0, 2, 2])
    tensor([5, 0, 1])
    """
    return _segment_coo[is_dynamo_compiling()](src, index, out, dim_size, "mean")


@has_side_effect
def segment_min_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> _Pair:
    """Returns each group's smallest member and its position, which alone gets the gradient.

    >>> segment_min_coo([5, 1, 2], [0, 2, 2])
    (tensor([5, 0, 1]), tensor([0, 3, 1]))
    """
    return _segment_min_coo[is_dynamo_compiling()](src, index, out, dim_size)


@has_side_effect
def segment_max_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> _Pair:
    """Returns each group's largest member and its position, which alone gets the gradient.

    >>> segment_max_coo([5, 1, 2], [0, 2, 2])
    (tensor([5, 0, 2]), tensor([0, 3, 2]))
    """
    return _segment_max_coo[is_dynamo_compiling()](src, index, out, dim_size)


@has_side_effect
def segment_coo(
    src: Values,
    index: Indices,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces each group by "sum", "add", "mean", "min" or "max".

    >>> segment_coo([5, 1, 2], [0, 2, 2], reduce="max")
    tensor([5, 0, 2])
    """
    return _segment_coo[is_dynamo_compiling()](src, index, out, dim_size, reduce)


@has_side_effect
def segment_sum_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Sums each group between offsets, along their last axis.

    >>> segment_sum_csr([5, 1, 2], [0, 1, 1, 3])
    tensor([5, 0, 3])
    """
    return _segment_csr[is_dynamo_compiling()](src, indptr, out, "sum")


@has_side_effect
def segment_add_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`.

    >>> segment_add_csr([5, 1, 2], [0, 1, 1, 3])
    tensor([5, 0, 3])
    """
    return _segment_csr[is_dynamo_compiling()](src, indptr, out, "sum")


@has_side_effect
def segment_mean_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Averages each group between offsets, along their last axis. Integers round down.

    >>> segment_mean_csr([5, 1, 2], [0, 1, 1, 3])
    tensor([5, 0, 1])
    """
    return _segment_csr[is_dynamo_compiling()](src, indptr, out, "mean")


@has_side_effect
def segment_min_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> _Pair:
    """Returns each group's smallest member and its position, which alone gets the gradient.

    >>> segment_min_csr([5, 1, 2], [0, 1, 1, 3])
    (tensor([5, 0, 1]), tensor([0, 3, 1]))
    """
    return _segment_min_csr[is_dynamo_compiling()](src, indptr, out)


@has_side_effect
def segment_max_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> _Pair:
    """Returns each group's largest member and its position, which alone gets the gradient.

    >>> segment_max_csr([5, 1, 2], [0, 1, 1, 3])
    (tensor([5, 0, 2]), tensor([0, 3, 2]))
    """
    return _segment_max_csr[is_dynamo_compiling()](src, indptr, out)


@has_side_effect
def segment_csr(
    src: Values, indptr: Indices, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each group by "sum", "add", "mean", "min" or "max".

    >>> segment_csr([5, 1, 2], [0, 1, 1, 3], reduce="max")
    tensor([5, 0, 2])
    """
    return _segment_csr[is_dynamo_compiling()](src, indptr, out, reduce)


@has_side_effect
def gather_coo(src: Values, index: Indices, out: Tensor | None = None) -> Tensor:
    """Gives each position its group's value, along the last axis of `index`.

    >>> gather_coo([5, 6, 7], [0, 2, 2])
    tensor([5, 7, 7])
    """
    return _gather_coo[is_dynamo_compiling()](src, index, out)


@has_side_effect
def gather_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Gives each position its group's value. One in no group gets 0, or keeps that of `out`.

    >>> gather_csr([5, 6, 7], [0, 1, 1, 3])
    tensor([5, 7, 7])
    """
    return _gather_csr[is_dynamo_compiling()](src, indptr, out)


@has_side_effect
def scatter_std(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Returns each group's standard deviation. An `out` takes the sum of squares, added to it.

    Where the deviation is zero, so is its gradient.

    >>> scatter_std([1.0, 5.0, 3.0], [1, 0, 1], unbiased=False)
    tensor([0.0000, 1.0000])
    """
    return _std[is_dynamo_compiling()](src, index, dim, out, dim_size, unbiased)


@has_side_effect
def scatter_softmax(
    src: Values, index: Indices, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Returns the softmax of each group, shaped like `src`.

    >>> scatter_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([0.5000, 1.0000, 0.5000])
    """
    return _softmax[is_dynamo_compiling()](src, index, dim, dim_size)


@has_side_effect
def scatter_log_softmax(
    src: Values, index: Indices, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Returns the logarithm of that softmax. `eps` is added to each sum of exponentials.

    >>> scatter_log_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([-0.6931,  0.0000, -0.6931])
    """
    return _log_softmax[is_dynamo_compiling()](src, index, dim, eps, dim_size)


@has_side_effect
def scatter_logsumexp(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Returns the log of each group's sum of exponentials. An empty one keeps `out`, or gives 0.

    A group of only -inf gives -inf, and a gradient of zero.

    >>> scatter_logsumexp([3.0, 9.0, 3.0], [0, 2, 0])
    tensor([3.6931, 0.0000, 9.0000])
    """
    return _logsumexp[is_dynamo_compiling()](src, index, dim, out, dim_size, eps)


def _reduce(members: Members, reduce: str) -> Tensor:
    if reduce in ("sum", "add", "mul"):
        return members.reduce("prod" if reduce == "mul" else "sum")
    if reduce == "mean":
        return members.mean()
    if reduce not in ("min", "max"):
        raise ValueError(
            f'reduce must be "sum", "add", "mul", "mean", "min" or "max", not {reduce!r}'
        )
    return members.best_values(f"a{reduce}")


def _reductions(
    pattern: str, group: Callable[..., Members]
) -> tuple[Ways[Tensor], Ways[_Pair], Ways[_Pair]]:
    """The function that takes `reduce`, and those that return positions too."""
    name = f"torch_scatter.{pattern}".format
    return (
        wrapper(name(""), lambda *args: _reduce(group(*args[:-1]), args[-1])),
        wrapper(name("_min"), lambda *args: group(*args).best("amin")),
        wrapper(name("_max"), lambda *args: group(*args).best("amax")),
    )


def _composite(name: str, compute: Callable[[Members, Any], Tensor]) -> Ways[Tensor]:
    return wrapper(f"torch_scatter.{name}", lambda *args: compute(by_index(*args[:-1]), args[-1]))


_scatter, _scatter_min, _scatter_max = _reductions("scatter{}", by_index)
_segment_coo, _segment_min_coo, _segment_max_coo = _reductions("segment{}_coo", by_sorted_index)
_segment_csr, _segment_min_csr, _segment_max_csr = _reductions("segment{}_csr", by_offsets)
_gather_coo = wrapper("torch_scatter.gather_coo", spread_by_index)
_gather_csr = wrapper("torch_scatter.gather_csr", spread_by_offsets)
_std = _composite("scatter_std", composites.std)
_logsumexp = _composite("scatter_logsumexp", composites.logsumexp)
_softmax = wrapper(
    "torch_scatter.scatter_softmax",
    lambda src, index, dim, size: by_index(src, index, dim, None, size).softmax(),
)
_log_softmax = wrapper(
    "torch_scatter.scatter_log_softmax",
    lambda src, index, dim, eps, size: composites.log_softmax(
        by_index(src, index, dim, None, size), eps
    ),
)
