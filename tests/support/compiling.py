"""What the tests of torch.compile share."""

import contextlib

import pytest
import torch
from reference import assert_same_bits
from torch.utils._pytree import tree_leaves

each_shape_mode = pytest.mark.parametrize(
    "dynamic",
    [False, pytest.param(None, marks=pytest.mark.long), True],
    ids=["static", "automatic", "dynamic"],
)
static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
each_backend = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])


@pytest.fixture
def fresh_compiler():
    """Forgets earlier graphs, also those on disk, so that every pass of the compiler runs."""
    torch.compiler.reset()
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def assert_same_trees(actual, expected):
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if got is not None or wanted is not None:
            assert_same_bits(got, wanted, any_nan=True)


@contextlib.contextmanager
def compiled_autograd(backend):
    torch.compiler.reset()
    compiler = torch.compile(backend=backend, fullgraph=True)
    try:
        with torch._dynamo.compiled_autograd._enable(compiler):
            yield
    finally:
        torch._dynamo.compiled_autograd.reset()
