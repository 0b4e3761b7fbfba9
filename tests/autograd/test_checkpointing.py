"""Checkpointing runs a call twice, and only one of the two may be under a dispatch mode."""

import contextlib
from functools import partial

import pytest
import torch
from compiling import assert_same_trees
from table import DIFFERENTIABLE_OPS, as_tuple, each, values
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import torch_inplace as ti
from torch_inplace import functional


class Onlooker(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def save_all_but_what_is_written(_, operator, *args, **kwargs):
    """No policy may save the copy that an in-place call goes on to write, as for ATen's."""
    is_written = operator._schema.is_mutable or operator is torch.ops.aten.clone.default
    return CheckpointPolicy.PREFER_RECOMPUTE if is_written else CheckpointPolicy.MUST_SAVE


KINDS = [
    partial(checkpoint, use_reentrant=False),
    partial(checkpoint, use_reentrant=True),
    partial(
        checkpoint,
        use_reentrant=False,
        context_fn=partial(create_selective_checkpoint_contexts, save_all_but_what_is_written),
    ),
]


def gradients(function, args, forward=contextlib.nullcontext, backward=contextlib.nullcontext):
    args = [
        a.detach().requires_grad_(a.is_floating_point()) if torch.is_tensor(a) else a for a in args
    ]
    with forward():
        results = function(*args)
    torch.manual_seed(1)
    upstream = [values(result.shape, result.dtype) for result in results]
    with backward():
        torch.autograd.backward(results, upstream)
    return [a.grad for a in args if torch.is_tensor(a) and a.grad is not None]


def assert_checkpoints_change_nothing(function, args):
    def call(*args):
        return as_tuple(function(*args))

    expected = gradients(call, args)
    assert expected
    for kind in KINDS:
        for modes in ({}, {"forward": Onlooker}, {"backward": Onlooker}):
            assert_same_trees(gradients(partial(kind, call), args, **modes), expected)


@each(DIFFERENTIABLE_OPS)
def test_a_mode_around_one_pass(op):
    for sample in op.samples():
        assert_checkpoints_change_nothing(op.pure(sample), sample.args)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("size", [4, 200], ids=["crowded", "sparse"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_mode_around_one_pass_of_a_write_in_several_steps(size, transposed):
    x, rows, v = values((size, 3)), torch.tensor([3, 0, 3, 1, 3]), values((5, 3))
    x, index = x.T.contiguous().T if transposed else x, rows[:, None].expand_as(v)
    writes = [
        lambda x, v: functional.scatter_reduce(x, 0, index, v, "prod"),
        lambda x, v: functional.scatter_reduce(x, 0, index, v, "amin", include_self=False),
        lambda x, v: functional.index_reduce_(x.clone(), 0, rows, v, "mean"),
        lambda x, v: functional.index_add(x.half(), 0, rows, v.half(), alpha=3),
        lambda x, v: functional.index_put(x, (rows.repeat(4000)[:, None], rows[:2] % 3), 1.0),
        lambda x, v: x.scatter_reduce(0, index, v, "prod").gather(0, index),
        lambda x, v: x.clone().index_copy_(0, rows, v),
    ]
    with ti.enable():
        for write in writes:
            assert_checkpoints_change_nothing(write, (x, v))
