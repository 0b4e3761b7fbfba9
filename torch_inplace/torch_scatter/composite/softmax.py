"""Softmax by group."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call

__all__ = ["scatter_log_softmax", "scatter_softmax"]


def scatter_log_softmax(
    src: Values, index: Indices, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Returns the logarithm of that softmax. `eps` is added to each sum of exponentials.

    >>> scatter_log_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([-0.6931,  0.0000, -0.6931])
    """
    return call(src, index, "scatter", "log_softmax", "", dim, None, dim_size, eps)[0]


def scatter_softmax(
    src: Values, index: Indices, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Returns the softmax of each group, shaped like `src`.

    >>> scatter_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([0.5000, 1.0000, 0.5000])
    """
    return call(src, index, "scatter", "softmax", "", dim, None, dim_size)[0]
