"""`torch_scatter` at zero deviations, infinities and 16 bits, and what it stores to `out`."""

import pytest
import torch
from reference import assert_same_bits
from refusals import refused
from table import values
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import torch_inplace.torch_scatter as ts
from benchmarks.allocations import allocations

INF = torch.inf
each_index = pytest.mark.parametrize("is_vector", [True, False], ids=["vector", "elementwise"])


def columns(members, groups, is_vector, dtype=torch.float32):
    """Two equal columns of members, and their index."""
    src, index = torch.tensor(members, dtype=dtype), torch.tensor(groups)
    src = src[:, None].repeat(1, 2).requires_grad_(dtype.is_floating_point)
    return src, index if is_vector else index[:, None].repeat(1, 2)


@each_index
@pytest.mark.parametrize("unbiased", [True, False])
@pytest.mark.parametrize("member", [1.5, 0.1, 3e38])
def test_a_zero_deviation_has_a_zero_gradient(member, unbiased, is_vector):
    src, index = columns([member] * 7 + [9, 1, 3], [0] * 7 + [1, 3, 3], is_vector)
    for out in (None, torch.zeros(4, 2)):
        result = ts.scatter_std(src, index, 0, out, unbiased=unbiased)
        (gradient,) = torch.autograd.grad(result.sum(), src)
        assert not result[:3].any() and not gradient[:8].any()
        assert_close(gradient, torch.autograd.grad(src[8:].std(0, unbiased).sum(), src)[0])


def test_the_deviation_of_narrow_integers():
    src, index = columns([100, 110, 120], [0, 0, 0], True, torch.int8)
    assert_close(ts.scatter_std(src, index, 0), torch.full((1, 2), 10.0))


@each_index
@pytest.mark.parametrize("eps", [1e-12, 0])
def test_groups_that_are_empty_or_only_minus_infinity(eps, is_vector):
    src, index = columns([-INF, -INF, -INF, 1], [0, 0, 2, 2], is_vector)
    result = ts.scatter_logsumexp(src, index, 0, eps=eps)
    assert result[:, 0].tolist() == [-INF, 0, 1]
    assert torch.autograd.grad(result.sum(), src)[0][:, 0].tolist() == [0, 0, 0, 1]
    result = ts.scatter_log_softmax(src, index, 0, eps)
    assert result[:, 0].tolist() == [-INF, -INF, -INF, 0]
    assert not torch.autograd.grad(result[3].sum(), src)[0].any()
    result = ts.scatter_softmax(src, index, 0)
    assert result[:, 0].tolist() == [0, 0, 0, 1]
    assert not torch.autograd.grad(result.sum(), src)[0].any()


@each_index
@pytest.mark.parametrize("size", [4, 9])
def test_logsumexp_into_an_out_that_is_not_finite(size, is_vector):
    src, index = columns([-INF, -INF, -INF, -INF], [0, 0, 2, 2], is_vector)
    start = columns([-INF, INF, 5, torch.nan] + [-INF] * (size - 4), [0], True)[0]
    result = ts.scatter_logsumexp(src, index, 0, start.clone())
    assert_same_bits(result, start)
    by_src, by_start = torch.autograd.grad(result.sum(), (src, start))
    assert not by_src.any() and by_start[:, 0].tolist() == [0] + [1] * (size - 1)


WHOLE = {
    "std": lambda src: src.std(0, keepdim=True),
    "softmax": lambda src: src.softmax(0),
    "log_softmax": lambda src: src.log_softmax(0),
    "logsumexp": lambda src: src.logsumexp(0, keepdim=True),
    "mean": lambda src: src.mean(0, keepdim=True),
}


@each_index
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", WHOLE)
def test_16_bit_composites_round_once(name, dtype, is_vector):
    function = getattr(ts, f"scatter_{name}")
    # In float16, the first overflows a sum and a square, and the second a sum of exponentials.
    for members in (torch.randn(50) * 300 + 5000, torch.rand(70_000) / 50, torch.randn(50)):
        src, index = columns(members.tolist(), [0] * len(members), is_vector, dtype)
        result = function(src, index, 0)
        assert_same_bits(result, function(src.float(), index, 0).to(dtype))
        assert_close(result, WHOLE[name](src.double()).to(dtype))
        assert torch.autograd.grad(result[0].sum(), src)[0].isfinite().all()
        for size in () if name.endswith("softmax") else (2, len(members) + 1):
            out = values((size, 2), dtype).abs()
            wide = out.float()
            result, expected = function(src, index, 0, out), function(src.float(), index, 0, wide)
            assert_same_bits(result, expected.to(dtype))
            assert_same_bits(out, wide.to(dtype))


class AnotherWriter(TorchDispatchMode):
    """Adds 1 to some memory before each operator, as another thread might."""

    def __init__(self, memory):
        super().__init__()
        self.memory, self.writes = memory, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.memory += 1
        self.writes += 1
        return function(*args, **kwargs or {})


@each_index
@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize(
    "name", ["sum", "mul", "mean", "min", "max", "std", "logsumexp", "by_name", "gather_csr"]
)
def test_a_group_with_no_member_is_not_stored(name, size, is_vector):
    src, index = columns([4, -5, 6, 7], [0, 2, 2, 0], is_vector)
    src, out = src.detach(), torch.zeros(size, 2)
    with AnotherWriter(out.numpy()[1 if name != "gather_csr" else 0]) as other:
        if name == "gather_csr":
            ts.gather_csr(src[:1], [1, 3], out)
        elif name == "by_name":
            ts.scatter(src, index, 0, out, reduce="max")
        else:
            getattr(ts, f"scatter_{name}")(src, index, 0, out)
    assert other.memory.tolist() == [other.writes] * 2


INTO_OUT = {
    "mean": lambda src, index, dim, out: ts.scatter_mean(src, index, dim, out),
    "min": lambda src, index, dim, out: ts.scatter(src, index, dim, out, reduce="min"),
    "max": lambda src, index, dim, out: ts.scatter(src, index, dim, out, reduce="max"),
    "logsumexp": lambda src, index, dim, out: ts.scatter_logsumexp(src, index, dim, out),
}
COMBINED = {
    "mean": lambda items: items.sum() / (len(items) - 1),
    "min": torch.min,
    "max": torch.max,
    "logsumexp": lambda items: items.logsumexp(0),
}


@pytest.mark.parametrize("index_shape", [(4,), (2, 4), (1, 4, 3), (2, 4, 3)], ids=str)
@pytest.mark.parametrize("name", INTO_OUT)
def test_a_few_members_of_many_groups(name, index_shape):
    src, index = values((2, 4, 3), torch.float64), torch.randint(3, index_shape) * 2
    start, call = values((2, 6, 3), torch.float64), INTO_OUT[name]
    full = (index.view(-1, 4, 1) if index.dim() < 3 else index).expand(src.shape)
    expected = start.clone()
    for i, group, j in torch.ones(start.shape).nonzero().tolist():
        members = src[i, :, j][full[i, :, j] == group]
        if len(members):
            expected[i, group, j] = COMBINED[name](torch.cat([start[i, group, j, None], members]))
    assert_close(call(src, index, 1, start.clone()), expected)
    large = torch.zeros(2, 50_000, 3, dtype=torch.float64)
    assert allocations(lambda: call(src, index, 1, large)).total < 40_000
    with refused(IndexError, "index 6 at .* size 6$", start):
        call(src, index.masked_fill(index == index.max(), 6), 1, start)
    assert torch.autograd.gradcheck(
        lambda src, start: call(src, index, 1, start.clone()),
        (src.requires_grad_(), start.requires_grad_()),
        fast_mode=True,
    )
