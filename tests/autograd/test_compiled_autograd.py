"""Compiled autograd traces the backward pass of calls that ran eagerly."""

import pytest
import torch
from compiling import compiled_autograd
from table import DIFFERENTIABLE_OPS, as_tuple, each, values
from torch.testing import assert_close

import torch_inplace as ti


def gradients(function, args):
    args = [
        a.detach().requires_grad_(a.is_floating_point()) if torch.is_tensor(a) else a for a in args
    ]
    sum(result.square().sum() for result in as_tuple(function(*args))).backward()
    return [a.grad for a in args if torch.is_tensor(a)]


@each(DIFFERENTIABLE_OPS)
def test_it_gives_eager_modes_gradients(op):
    sample = op.samples()[0]
    expected = gradients(op.pure(sample), sample.args)
    with compiled_autograd("aot_eager"):
        assert_close(gradients(op.pure(sample), sample.args), expected)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_calls_that_differ_in_one_option_never_share_a_graph(backend):
    args = values((3, 3)), torch.tensor([2, 0, 5]) % 3, values((3, 3))
    calls = [
        lambda x, i, v: ti.inplace_add(x, i, v),
        lambda x, i, v: ti.inplace_sub(x, i, v),
        lambda x, i, v: ti.inplace_update(x, i, v),
        lambda x, i, v: ti.inplace_update(x, i, v, dim=1),
        lambda x, i, v: ti.inplace_update(x, i.flip(0), v, dim=1),
        lambda x, i, v: ti.inplace_update(x, 0, ti.alias_inplace_read(v, 1)),
        lambda x, i, v: ti.inplace_update(x, 1, ti.alias_inplace_read(v, 1)),
    ]
    expected = [gradients(call, args) for call in calls]
    with compiled_autograd(backend):
        assert_close([gradients(call, args) for call in calls], expected)
