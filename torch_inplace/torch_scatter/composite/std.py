"""Each group's standard deviation."""

from torch import Tensor

from torch_inplace.torch_scatter._call import Indices, Values, call

__all__ = ["scatter_std"]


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
