"""The log of each group's sum of exponentials."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call

__all__ = ["scatter_logsumexp"]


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
