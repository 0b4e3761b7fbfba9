"""The functions that take offsets."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call

__all__ = [
    "gather_csr",
    "segment_add_csr",
    "segment_csr",
    "segment_max_csr",
    "segment_mean_csr",
    "segment_min_csr",
    "segment_sum_csr",
]


def segment_sum_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Sums each group between offsets, along their last axis.

    >>> segment_sum_csr([5, 1, 2], [0, 1, 1, 3])
    tensor([5, 0, 3])
    """
    return call(src, indptr, "csr", "reduce", "sum", 0, out, None)[0]


def segment_add_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`.

    >>> segment_add_csr([5, 1, 2], [0, 1, 1, 3])
    tensor([5, 0, 3])
    """
    return call(src, indptr, "csr", "reduce", "add", 0, out, None)[0]


def segment_mean_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Averages each group between offsets, along their last axis. Integers round down.

    >>> segment_mean_csr([5, 1, 2], [0, 1, 1, 3])
    tensor([5, 0, 1])
    """
    return call(src, indptr, "csr", "reduce", "mean", 0, out, None)[0]


def segment_min_csr(
    src: Values, indptr: Indices, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's smallest member and its position, which alone gets the gradient.

    >>> segment_min_csr([5, 1, 2], [0, 1, 1, 3])
    (tensor([5, 0, 1]), tensor([0, 3, 1]))
    """
    results = call(src, indptr, "csr", "best", "min", 0, out, None)
    return results[0], results[1]


def segment_max_csr(
    src: Values, indptr: Indices, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each group's largest member and its position, which alone gets the gradient.

    >>> segment_max_csr([5, 1, 2], [0, 1, 1, 3])
    (tensor([5, 0, 2]), tensor([0, 3, 2]))
    """
    results = call(src, indptr, "csr", "best", "max", 0, out, None)
    return results[0], results[1]


def segment_csr(
    src: Values, indptr: Indices, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each group by "sum", "add", "mean", "min" or "max".

    >>> segment_csr([5, 1, 2], [0, 1, 1, 3], reduce="max")
    tensor([5, 0, 2])
    """
    return call(src, indptr, "csr", "reduce", reduce, 0, out, None)[0]


def gather_csr(src: Values, indptr: Indices, out: Tensor | None = None) -> Tensor:
    """Gives each position its group's value. One in no group gets 0, or keeps that of `out`.

    >>> gather_csr([5, 6, 7], [0, 1, 1, 3])
    tensor([5, 7, 7])
    """
    return call(src, indptr, "csr", "gather", "", 0, out, None)[0]
