"""The functions that take a sorted index."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call

__all__ = [
    "gather_coo",
    "segment_add_coo",
    "segment_coo",
    "segment_max_coo",
    "segment_mean_coo",
    "segment_min_coo",
    "segment_sum_coo",
]


def segment_sum_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Sums each group of a sorted index, along its last axis.

    >>> segment_sum_coo([5, 1, 2], [0, 2, 2])
    tensor([5, 0, 3])
    """
    return call(src, index, "coo", "reduce", "sum", 0, out, dim_size)[0]


def segment_add_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`.

    >>> segment_add_coo([5, 1, 2], [0, 2, 2])
    tensor([5, 0, 3])
    """
    return call(src, index, "coo", "reduce", "add", 0, out, dim_size)[0]


def segment_mean_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Averages each group of a sorted index, along its last axis. Integers round down.

    >>> segment_mean_coo([5, 1, 2], [0, 2, 2])
    tensor([5, 0, 1])
    """
    return call(src, index, "coo", "reduce", "mean", 0, out, dim_size)[0]


def segment_min_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's smallest member and its position, which alone gets the gradient.

    >>> segment_min_coo([5, 1, 2], [0, 2, 2])
    (tensor([5, 0, 1]), tensor([0, 3, 1]))
    """
    results = call(src, index, "coo", "best", "min", 0, out, dim_size)
    return results[0], results[1]


def segment_max_coo(
    src: Values, index: Indices, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's largest member and its position, which alone gets the gradient.

    >>> segment_max_coo([5, 1, 2], [0, 2, 2])
    (tensor([5, 0, 2]), tensor([0, 3, 2]))
    """
    results = call(src, index, "coo", "best", "max", 0, out, dim_size)
    return results[0], results[1]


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
    return call(src, index, "coo", "reduce", reduce, 0, out, dim_size)[0]


def gather_coo(src: Values, index: Indices, out: Tensor | None = None) -> Tensor:
    """Gives each position its group's value, along the last axis of `index`.

    >>> gather_coo([5, 6, 7], [0, 2, 2])
    tensor([5, 7, 7])
    """
    return call(src, index, "coo", "gather", "", 0, out, None)[0]
