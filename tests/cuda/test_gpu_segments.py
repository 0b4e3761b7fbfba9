"""Groups and the segment functions give the CPU's bits, or for exp its values, in both passes."""

from functools import partial

import pytest
import torch
from reference import assert_same_bits
from steps import SHAPES, hot_indices, values
from table import FLOATS, REDUCTIONS

import torch_inplace as ti

DTYPES = {
    "sum": REDUCTIONS["add"],
    "mean": REDUCTIONS["sub"],
    "prod": REDUCTIONS["mul"],
    "amin": REDUCTIONS["min"],
    "amax": REDUCTIONS["max"],
}
each_form = pytest.mark.parametrize("kept", [False, True], ids=["plain", "Groups"])


def index_on(device, index, size, kept):
    return ti.Groups(index.to(device), size, mode="drop") if kept else index.to(device)


def with_gradients(function, *inputs):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result = function(*leaves)
    if not result.requires_grad:
        return [result]
    gradient = (torch.arange(result.numel()) % 7 - 3).view(result.shape).to(result)
    return [result.detach(), *torch.autograd.grad(result, leaves, gradient)]


def assert_all_same(ours, expected):
    for found, wanted in zip(ours, expected, strict=True):
        assert_same_bits(found, wanted, any_nan=True)


@pytest.mark.sanitized
def test_making_groups(gpu):
    for size, entries, _ in [*SHAPES, (0, 5, 0), (5, 0, 0)]:
        for index in (hot_indices(size, entries), hot_indices(size, entries).sort().values):
            ours, expected = (index_on(each, index, size, True) for each in (gpu, "cpu"))
            assert_all_same(ours._tensors(), expected._tensors())


@each_form
@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [
        pytest.param(reduce, dtype, marks=[pytest.mark.sanitized] * (dtype == torch.float32))
        for reduce in DTYPES
        for dtype in DTYPES[reduce]
    ],
    ids=str,
)
def test_reductions(gpu, reduce, dtype, kept):
    def run(device, x, index, size):
        index = index_on(device, index, size, kept)
        call = partial(ti.segment_reduce, index=index, size=size, reduce=reduce, mode="drop")
        return with_gradients(call, x.to(device))

    for size, entries, columns in SHAPES:
        problem = values((entries, columns), dtype), hot_indices(size, entries), size
        assert_all_same(run(gpu, *problem), run("cpu", *problem))


@pytest.mark.sanitized
@each_form
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (1, 37), (4, 16), (3, 1)])
def test_sources_and_weights(gpu, heads, width, dtype, kept):
    x, weights = values((300, heads, width), dtype), values((5000, heads), dtype)
    ends = hot_indices(300, 5000), hot_indices(300, 5000)

    def run(device):
        index, source = (index_on(device, end, 300, kept) for end in ends)
        call = partial(ti.segment_reduce, index=index, size=300, source=source, mode="drop")
        summed = with_gradients(lambda x, w: call(x, weights=w), x.to(device), weights.to(device))
        return summed + with_gradients(partial(call, reduce="amax"), x.to(device))

    assert_all_same(run(gpu), run("cpu"))


@pytest.mark.sanitized
@each_form
@pytest.mark.parametrize("name", ["argmax", "argmin", "softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_positions_and_exponentials(gpu, name, dtype, kept):
    def run(device, x, index, size):
        function, index = getattr(ti, f"segment_{name}"), index_on(device, index, size, kept)
        return with_gradients(lambda x: function(x, index, size, mode="drop"), x.to(device))

    for size, entries, columns in SHAPES:
        problem = values((entries, columns), dtype), hot_indices(size, entries), size
        assert_all_same(run(gpu, *problem), run(gpu, *problem))
        torch.testing.assert_close(run(gpu, *problem), run("cpu", *problem), check_device=False)
