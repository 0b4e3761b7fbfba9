"""The functions that take several reductions. Those of 16 bits compute in float32."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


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
    return call(src, index, "scatter", "std", "", dim, out, dim_size, 1.0 if unbiased else 0.0)[-1]


def scatter_softmax(
    src: Values, index: Indices, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Returns the softmax of each group, shaped like `src`.

    >>> scatter_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([0.5000, 1.0000, 0.5000])
    """
    return call(src, index, "scatter", "softmax", "", dim, None, dim_size)[0]


def scatter_log_softmax(
    src: Values, index: Indices, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Returns the logarithm of that softmax. `eps` is added to each sum of exponentials.

    >>> scatter_log_softmax([3.0, 9.0, 3.0], [0, 1, 0])
    tensor([-0.6931,  0.0000, -0.6931])
    """
    return call(src, index, "scatter", "log_softmax", "", dim, None, dim_size, eps)[0]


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
    return call(src, index, "scatter", "logsumexp", "", dim, out, dim_size, eps)[0]
