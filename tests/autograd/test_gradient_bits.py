"""A gradient is the loop's derivative, and its bits do not depend on the number of threads."""

import itertools
import math

import pytest
import torch
from compiling import assert_same_trees
from table import values
from torch.testing import assert_close

import torch_inplace as ti
from torch_inplace import functional

COUNT = 100_003  # over several of ATen's grains, and no multiple of a vector


def large_calls(dtype):
    """Functions, each with the shapes of its arguments."""
    rows, each = torch.randint(COUNT, (COUNT,)), torch.arange(COUNT)
    mask, wide = torch.rand(COUNT) < 0.5, torch.randint(2, (COUNT, 3))
    yield lambda x, v: ti.inplace_add(x, each, v), [COUNT], []
    yield lambda x, v: ti.inplace_update(x, rows, v), [COUNT], []
    yield lambda x, v: ti.select(mask, v, x), [COUNT], []
    yield lambda u, v: ti.select(mask, u, v), [], []
    yield lambda x, v: functional.index_put(x, (rows,), v, True), [COUNT], [1]
    yield lambda x, v: functional.index_put(x, (rows,), v), [COUNT, 37], [37]
    yield lambda x, v: functional.index_put(x, (mask,), v), [COUNT], []
    yield lambda x: functional.take_along_dim(x, wide, 1), [1, 2]
    yield lambda x, v: x.index_put((rows,), v, accumulate=True), [COUNT], []
    yield lambda x, v: x.index_put((mask,), v), [COUNT], []
    yield torch.vmap(lambda x, v: ti.inplace_add(x, [0], v), (0, None)), [COUNT, 1], [1]
    if dtype.is_complex:
        yield lambda x, v: ti.tensor_scatter_mul(x, rows[:, None], v), [COUNT], [COUNT]
        yield lambda x, v: ti.tensor_scatter_div(x, rows[:, None], v), [COUNT], [COUNT]
        yield lambda v: ti.segment_reduce(v, rows, COUNT, "prod"), [COUNT]
        yield lambda v: ti.segment_reduce(v, rows, COUNT, "prod", source=rows.flip(0)), [COUNT]
        yield lambda v: ti.segment_reduce(v, rows, COUNT, "mean"), [COUNT]
        yield lambda x, v: x.index_add(0, rows, v, alpha=0.3 + 0.7j), [COUNT], [COUNT]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_the_thread_count_changes_no_bit(dtype, set_threads):
    for function, *shapes in large_calls(dtype):
        args = [values(shape, dtype).requires_grad_() for shape in shapes]
        upstream, found = values(function(*args).shape, dtype), []
        for threads in (1, 2, 3):
            set_threads(threads)
            with ti.enable():
                result = function(*args)
                found.append([result, *torch.autograd.grad(result, args, upstream)])
        assert_same_trees(found[1:], found[:1] * 2)


@pytest.mark.parametrize("count", [32_768, 262_145, 20_000_000])
def test_a_long_sum_keeps_its_small_terms(count):
    value = torch.ones((), requires_grad=True)
    result = ti.select(torch.ones((), dtype=torch.bool), value, torch.zeros(()).expand(count))
    upstream = torch.full((), 1.1).expand(count)
    assert_close(torch.autograd.grad(result, value, upstream)[0], torch.tensor(1.1 * count))


def test_a_broadcast_values_gradient_has_gradients_too():
    x, rows = values((50_000, 2), torch.float64), torch.randint(50_000, (20_000,))

    def loss(write, v):
        return write(x, (rows,), v, True).pow(3).sum()

    v = values((2,), torch.float64)
    for derive in (torch.func.hessian, torch.func.grad):
        expected = derive(loss, argnums=1)(torch.index_put, v)
        assert_close(derive(loss, argnums=1)(functional.index_put, v), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_a_factor_gets_the_product_of_the_others(dtype):
    factors = [2.0, -3.0, 0.0, math.inf, -math.inf, math.nan]
    groups = list(itertools.product(factors, repeat=3))
    expected = [math.prod(group[:at] + group[at + 1 :]) for group in groups for at in range(3)]
    v = torch.tensor(groups, dtype=dtype).flatten().requires_grad_()
    members, ones = torch.arange(len(v)), torch.ones(len(groups), dtype=dtype)
    for result in [
        ti.segment_reduce(v, members // 3, None, "prod"),
        ti.segment_reduce(v, members // 3, None, "prod", source=members),
        ti.tensor_scatter_mul(ones, members[:, None] // 3, v),
        ti.tensor_scatter_mul(ones.repeat(20), members[:, None] // 3, v),
    ]:
        (found,) = torch.autograd.grad(result, v, torch.ones_like(result))
        assert_close(found, torch.tensor(expected, dtype=dtype), equal_nan=True)


def test_an_infinite_factor_has_a_tangent():
    x, v = torch.tensor([2.0]), torch.tensor([math.inf])
    _, tangent = torch.func.jvp(lambda v: ti.tensor_scatter_mul(x, [[0]], v), (v,), (x / 2,))
    assert tangent.item() == 2
