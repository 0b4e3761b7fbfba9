"""What the GPU tests run."""

import table
import torch
from reference import assert_same_bits

import torch_inplace as ti

# Rows, entries and columns: few entries and many, dense keys and sparse, aligned rows and odd.
SHAPES = [(9, 1, 4096), (300, 1024, 5), (300, 1025, 16), (50, 9000, 1), (90_000, 6000, 3)]


def values(shape, dtype):
    """Floats are near 1 in size, so that long products stay finite."""
    drawn = table.values(shape, dtype)
    if dtype not in table.FLOATS + table.COMPLEX:
        return drawn
    return (drawn.sgn() * (torch.randn(shape, dtype=torch.float64) / 32).exp()).to(dtype)


def hot_indices(rows, entries):
    """Row 1 takes half of the entries, and a few are out of range."""
    return torch.randint(-1, rows + 1, (entries,)).masked_fill(torch.rand(entries) < 0.5, 1)


def assert_matches_cpu(gpu, function, *tensors, **options):
    actual = function(*(x.to(gpu, copy=True) for x in tensors), **options)
    assert actual.device == gpu
    assert_same_bits(actual, function(*tensors, **options))


def every_kernel(x, indices, updates, mode):
    ti.alias_inplace_update(x, indices, updates, mode=mode)
    ti.alias_inplace_add(x, indices, updates, mode=mode)
    read = ti.alias_inplace_read(x, indices, mode=mode)
    return ti.select(updates > 0, read, updates)


def training_step(x, index, source, mode):
    """Graph attention and a step of descent, on every kind of kernel. It changes `x`."""
    size, options = len(x), {"mode": mode}
    leaf = x.detach().requires_grad_()
    messages = ti.alias_inplace_read(leaf, source, **options)
    weights = ti.segment_softmax(messages[:, 0], index, size, **options)
    y = ti.segment_reduce(leaf, index, size, "mean", source=source, weights=weights, **options)
    y = y + ti.segment_reduce(leaf, index, size, "amax", source=source, **options)
    y = y + ti.segment_reduce(messages.cos(), index, size, "prod", **options)
    y = y + ti.segment_logsumexp(messages, index, size, **options).clamp_min(0)
    ti.alias_inplace_update(y, source, messages, **options)
    (gradient,) = torch.autograd.grad(y.sin().sum(), leaf)
    x.sub_(gradient, alpha=0.01)
    return ti.segment_argmax(messages, index, size, **options)
