"""What a call that raises must leave alone."""

import contextlib

import pytest
import torch
from reference import assert_same_bits


def remember(tensor):
    """Returns a check that the tensor's bits, layout, version and history are as they are now."""

    def state():
        version = None if tensor.is_inference() else tensor._version
        return tensor.shape, tensor.stride(), version, tensor.grad_fn, tensor.requires_grad

    bits, before = tensor.detach().clone(), state()

    def assert_intact():
        assert state() == before
        assert_same_bits(tensor, bits)

    return assert_intact


@contextlib.contextmanager
def refused(error, match, *tensors):
    """The block must raise exactly `error`, and leave the tensors intact."""
    checks = [remember(tensor) for tensor in tensors]
    with pytest.raises(error, match=match) as caught:
        yield
    assert caught.type is error
    for assert_intact in checks:
        assert_intact()


def is_dense(value):
    if not torch.is_tensor(value) or value.is_nested or value.is_quantized or value.is_meta:
        return False
    return value.layout == torch.strided


def with_history(tensor):
    """A tensor of the same values that requires grad and is no leaf, if its dtype allows."""
    if is_dense(tensor) and (tensor.is_floating_point() or tensor.is_complex()):
        return tensor.detach().requires_grad_().clone()
    return tensor


# Each turns a dense tensor into one that no function takes.
NOT_DENSE = {
    "sparse": lambda tensor: tensor.to_sparse(),
    "csr": lambda tensor: tensor.reshape(1, -1).to_sparse_csr(),
    "quantized": lambda tensor: torch.quantize_per_tensor(tensor.float(), 0.1, 0, torch.qint8),
    "nested": lambda tensor: torch.nested.nested_tensor([tensor, tensor[:1]]),
    "jagged": lambda tensor: torch.nested.nested_tensor([tensor, tensor[:1]], layout=torch.jagged),
}
