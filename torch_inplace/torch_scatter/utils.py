"""torch_scatter's rule for the shape of an index."""

from torch import Tensor

__all__ = ["broadcast"]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """A view of `src` shaped like `other`. A vector lies along `dim`; others start at axis 0."""
    before = (dim + other.dim() if dim < 0 else dim) if src.dim() == 1 else 0
    after = other.dim() - src.dim() - before
    return src.view([1] * before + list(src.shape) + [1] * after).expand_as(other)
