"""The samples with which PyTorch tests its own operators."""

import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only


@functools.cache
def entries(name):
    pytest.importorskip("expecttest")
    # Importing takes seconds, and would otherwise forbid later changes to torch.backends.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    found = [info for info in op_db if info.name == name]
    assert found, name
    return found


def samples(name, dtype, device="cpu", noncontiguous=False):
    """Each entry that takes the dtype, with the arguments of each of its samples."""
    for info in entries(name):
        if info.supports_dtype(dtype, device):
            for sample in info.sample_inputs(device, dtype):
                sample = sample.noncontiguous() if noncontiguous else sample
                yield info, (sample.input, *sample.args), sample.kwargs


def copied(tree, requires_grad=False):
    """Keeps strides, and the zeros of an expanded tensor."""

    def copy(tensor):
        storage = tensor.untyped_storage().clone()
        fresh = tensor.new_empty(0).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        return fresh.requires_grad_(
            requires_grad and (fresh.is_floating_point() or fresh.is_complex())
        )

    return tree_map_only(torch.Tensor, copy, tree)


def with_gradients(function, args, kwargs):
    args, kwargs = copied((args, kwargs), requires_grad=True)
    result = function(*args, **kwargs)
    leaves = [leaf for leaf in tree_leaves((args, kwargs)) if getattr(leaf, "requires_grad", False)]
    if not result.requires_grad:
        return result, []
    weights = (torch.arange(result.numel()) % 5 + 1).view(result.shape).to(result)
    gradients = torch.autograd.grad(result, leaves, weights, allow_unused=True)
    pairs = zip(gradients, leaves, strict=True)
    return result, [
        torch.zeros_like(leaf) if each is None else each.to_dense() for each, leaf in pairs
    ]
