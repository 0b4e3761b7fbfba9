"""The reductions that take any index."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call
from torch_inplace.torch_scatter.utils import broadcast

__all__ = [
    "broadcast",
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_sum",
]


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
    return call(src, index, "scatter", "reduce", "sum", dim, out, dim_size)[0]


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
    return call(src, index, "scatter", "reduce", "add", dim, out, dim_size)[0]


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
    return call(src, index, "scatter", "reduce", "mul", dim, out, dim_size)[0]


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
    return call(src, index, "scatter", "reduce", "mean", dim, out, dim_size)[0]


def scatter_min(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns each group's smallest member and its position, which alone gets the gradient.

    >>> scatter_min([1, 5, 2], [2, 0, 2])
    (tensor([5, 0, 1]), tensor([1, 3, 0]))
    """
    results = call(src, index, "scatter", "best", "min", dim, out, dim_size)
    return results[0], results[1]


def scatter_max(
    src: Values,
    index: Indices,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns each group's largest member and its position, which alone gets the gradient.

    >>> scatter_max([1, 5, 2], [2, 0, 2])
    (tensor([5, 0, 2]), tensor([1, 3, 2]))
    """
    results = call(src, index, "scatter", "best", "max", dim, out, dim_size)
    return results[0], results[1]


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
    return call(src, index, "scatter", "reduce", reduce, dim, out, dim_size)[0]
