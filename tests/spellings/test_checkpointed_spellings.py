"""Both kinds of checkpointing give the embeddings' and `torch_scatter`'s own gradients."""

import contextlib
import itertools
from functools import partial

import pytest
import torch
from compiling import assert_same_trees
from table import values
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode

import torch_inplace.torch_scatter as ts
from torch_inplace import functional as F


def saving(policy):
    return partial(create_selective_checkpoint_contexts, lambda *args, **kwargs: policy)


def counting():
    return FlopCounterMode(display=False)


# Each makes a context for the first pass, and one for the recomputation.
WAYS = {
    "plain": lambda: (contextlib.nullcontext(), contextlib.nullcontext()),
    "save everything": saving(CheckpointPolicy.MUST_SAVE),
    "save nothing": saving(CheckpointPolicy.PREFER_RECOMPUTE),
    "a mode on the first pass": lambda: (counting(), contextlib.nullcontext()),
    "a mode on the second pass": lambda: (contextlib.nullcontext(), counting()),
}
each_way = pytest.mark.parametrize("way", WAYS)


def assert_checkpoints(function, inputs, way):
    steps = []
    for is_checkpointed in (False, True):
        leaves = [each.clone().requires_grad_() for each in inputs]
        # They are held as a module holds its parameters: a checkpoint's arguments must not change.
        call = partial(function, *leaves)
        if is_checkpointed:
            call = partial(checkpoint, call, use_reentrant=False, context_fn=WAYS[way])
        result = call()
        gradients = torch.autograd.grad(result, leaves, result.detach(), allow_unused=True)
        steps.append([result, *leaves, *(g if g is None else g.to_dense() for g in gradients)])
    assert_same_trees(*steps)


@each_way
@pytest.mark.parametrize("mode", [None, "sum", "weighted", "mean", "max"])
def test_every_option_of_the_embeddings(mode, way):
    index = torch.tensor([[3, 1, 3], [0, 1, 4]])
    choices = [5, 50], [None, 1], [None, 1.0], [False, True], [False, True]
    for rows, padding, max_norm, is_scaled, sparse in itertools.product(*choices):
        options = {"padding_idx": padding, "scale_grad_by_freq": is_scaled, "sparse": sparse}
        # The largest element becomes exactly 1, so a second pass finds nothing to rescale.
        options |= {"max_norm": max_norm, "norm_type": torch.inf}
        table = torch.cat([torch.full((rows, 1), 8.0), values((rows, 2))], 1)

        def function(table, factors, options=options):
            if mode is None:
                return F.embedding(index, table, **options).square()
            weighted = {"mode": "sum", "per_sample_weights": factors}
            kind = weighted if mode == "weighted" else {"mode": mode}
            return F.embedding_bag(index, table, **kind, **options).square()

        assert_checkpoints(function, [table, values(index.shape)], way)


@each_way
@pytest.mark.parametrize("name", ts.__all__)
def test_every_function_of_torch_scatter(name, way):
    if name.endswith("csr"):
        indices = [0, 2, 2, 3, 4], [[0, 2, 2, 3, 4], [1, 1, 2, 4, 4]]
    else:
        indices = [0, 0, 2, 3], [[0, 0, 2, 3], [1, 1, 1, 3]]
    options = {"dim": 1} if name.startswith("scatter") else {}
    takes_out = not name.endswith("softmax")
    # A policy that saves everything refuses any write to a result, which `out` would be here.
    lengths = [None] if way == "save everything" or not takes_out else [None, 4]
    if len(lengths) > 1 and name.startswith("scatter"):
        lengths.append(9)
    for index, length, dtype in itertools.product(indices, lengths, [torch.float32, torch.half]):
        index = torch.tensor(index)
        before = (2,) if index.dim() == 2 or options else ()

        def function(src, start, index=index, length=length):
            out = {} if length is None else {"out": start.abs() + 1}
            return tree_leaves(getattr(ts, name)(src, index, **options, **out))[0].square()

        inputs = [values((*before, each, 3), dtype) for each in (4, length or 4)]
        assert_checkpoints(function, inputs, way)
