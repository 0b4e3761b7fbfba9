"""What gradcheck cannot see: ties, zeros, padding, the order of sums, and memory."""

import math

import pytest
import segment_reference as plain
import torch
from reference import assert_same_bits
from table import values
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import torch_inplace as ti
from benchmarks.allocations import allocations


@pytest.mark.parametrize(("reduce", "loser"), [("amax", -9), ("amin", 9)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ties_share_evenly(reduce, loser, dtype, device):
    x = torch.tensor([0, loser, 0, math.nan], dtype=dtype, device=device, requires_grad=True)
    # The zero that an empty group gives is no member, and takes no share.
    result = ti.segment_reduce(x, [0, 0, 0, 1], 3, reduce)
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [0.5, 0, 0.5, 1]
    result = ti.segment_reduce(x, [0, 0, 0, 0, 0, 1, 1], 2, reduce, source=[0, 0, 0, 1, 2, 1, 3])
    assert torch.autograd.grad(result.add_(1).sum(), x)[0].tolist() == [0.75, 0, 0.25, 1]


@pytest.mark.parametrize("zeros", range(4))
@pytest.mark.parametrize("source", [None, [0, 1, 2, 3], [3, 0, 1, 1]])
def test_a_product_is_right_at_zero_to_the_third_order(zeros, source, device):
    x = values((4,), torch.float64).to(device)
    x[:zeros] = 0

    def ours(x):
        return ti.segment_reduce(x, [0] * 4, 1, "prod", source=source)[0]

    def stock(x):
        return math.prod(x[row] for row in source or range(4))

    leaf = x.clone().requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(leaf), leaf) for f in (ours, stock)))
    for _ in range(3):
        ours, stock = torch.func.jacrev(ours), torch.func.jacrev(stock)
        torch.testing.assert_close(ours(x), stock(x))


@pytest.mark.parametrize("source", [None, [0, 1]])
def test_a_product_is_right_when_it_underflows(source, device):
    x = torch.tensor([1e-30, 1e-30], device=device, requires_grad=True)
    ti.segment_reduce(x, [0, 0], 1, "prod", source=source).backward()
    assert_same_bits(x.grad, x)


@pytest.mark.parametrize("padding", [0.0, math.nan, math.inf])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("source", [None, [0, 1]])
def test_padding_has_zero_gradient_whatever_it_holds(padding, create_graph, source, device):
    x, w = (torch.tensor([2.0, padding], device=device, requires_grad=True) for _ in range(2))
    options = {"index": [0, -1], "size": 1, "mode": "drop"}
    results = [
        *(ti.segment_reduce(x, reduce=name, source=source, **options) for name in plain.STEPS),
        ti.segment_reduce(x, reduce="mean", source=source, weights=w, **options),
        ti.segment_logsumexp(x, **options),
        ti.segment_softmax(x, **options) * w.detach(),
    ]
    loss = sum(result.sum() for result in results)
    by_x, by_w = torch.autograd.grad(loss, [x, w], create_graph=create_graph)
    assert (by_x.tolist(), by_w.tolist()) == ([8, 0], [2, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1,), (3,), (8,), (77,), (4, 5), (2, 32)])
def test_a_weighted_sums_gradients_are_summed_in_order(shape, dtype, device, instruction_set):
    index, source = torch.randint(30, (2, 700), device=device)
    x, gradient = (values((30, *shape), dtype).to(device) for _ in range(2))
    w = values((700, *shape[:-1]), torch.promote_types(dtype, torch.float32)).to(device)
    for edges in [(index, source), (ti.Groups(index, 30), ti.Groups(source, 30))]:
        leaves = x.clone().requires_grad_(), w.clone().requires_grad_()
        result = ti.segment_reduce(leaves[0], edges[0], 30, source=edges[1], weights=leaves[1])
        by_x, by_w = torch.autograd.grad(result, leaves, gradient)
        assert_same_bits(by_x, plain.reduce(gradient, source, 30, index, w, reduce="sum"))
        assert_same_bits(by_w, plain.dot(gradient[index], x[source]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_softmax_has_one_gradient_with_or_without_a_graph(dtype, device):
    x, gradient = (values((900, 5), dtype).to(device) for _ in range(2))
    shares = ti.segment_softmax(x.requires_grad_(), torch.randint(40, (900,)))
    [recorded] = torch.autograd.grad(shares, x, gradient, create_graph=True)
    assert_same_bits(torch.autograd.grad(shares, x, gradient)[0], recorded)


def test_backward_keeps_its_own_indices():
    x, (index, source) = torch.ones(2, requires_grad=True), torch.tensor([[1, 0], [1, 1]])
    result = ti.segment_reduce(x, index, source=source)
    index.zero_(), source.zero_()
    assert torch.autograd.grad(result, x, torch.tensor([1.0, 2.0]))[0].tolist() == [0, 3]


def attention(x, scores, index, source):
    weights = ti.segment_softmax(scores + ti.alias_inplace_read(x, source)[:, 0], index, len(x))
    summed = ti.segment_reduce(x, index, len(x), "mean", source=source, weights=weights)
    return ti.inplace_update(summed, index, ti.alias_inplace_read(summed, source))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    edges = [ti.Groups(each, 5) for each in torch.randint(5, (2, 20))]

    def gradients(run):
        torch.manual_seed(0)
        leaves = values((5, 2)).requires_grad_(), values((20,)).requires_grad_()
        run(attention, *leaves, *edges).square().sum().backward()
        return torch.cat([leaf.grad.flatten() for leaf in leaves])

    checkpointed = gradients(lambda *args: checkpoint(*args, use_reentrant=reentrant))
    assert_same_bits(checkpointed, gradients(lambda function, *args: function(*args)))


def test_with_groups_no_pass_is_left_to_check_or_sort_an_index():
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            names = [argument.name for argument in function._schema.arguments]
            calls.append((function.name(), dict(zip(names, args, strict=False))))
            return function(*args, **kwargs or {})

    calls, edges = [], [ti.Groups(each, 5) for each in torch.randint(5, (2, 20))]
    leaves = values((5, 2)).requires_grad_(), values((20,)).requires_grad_()
    with Record():
        result = attention(*leaves, *edges)
        for reduce in ("amax", "prod"):
            result = ti.segment_reduce(result, edges[0], None, reduce, source=edges[1])
        result.sum().backward()
    indexed = [
        (name, call) for name, call in calls if name.startswith("torch_inplace") and "index" in call
    ]
    # The links between repeats, which have two axes, are no caller's index.
    loose = [n for n, call in indexed if call.get("offsets") is None and call["index"].dim() == 1]
    assert len(indexed) > 15 and loose == []


@pytest.mark.parametrize("reduce", plain.STEPS)
@pytest.mark.parametrize("kept", [False, True])
def test_no_tensor_of_messages_exists(reduce, kept):
    nodes, count, width = 100, 40_000, 64
    edges = [ti.Groups(i, nodes) if kept else i for i in torch.randint(nodes, (2, count))]
    x = values((nodes, width)).requires_grad_()
    w = values((count,)).requires_grad_() if reduce in ("sum", "mean") else None

    def step():
        ti.segment_reduce(x, edges[0], nodes, reduce, source=edges[1], weights=w).sum().backward()

    peak = allocations(step).peak
    assert peak < count * width * 4 / 4
    if kept and reduce == "sum":
        assert peak < 1.1 * (2 * x.nbytes + w.nbytes)


def test_a_product_that_leaves_the_range_of_float64_keeps_its_gradient():
    x = torch.full((2,), 1e-200, dtype=torch.float64, requires_grad=True)
    ti.segment_reduce(x, [0, 0], reduce="prod", source=[0, 1]).backward()
    assert x.grad.tolist() == [1e-200, 1e-200]


def test_the_gradient_of_a_16_bit_mean_is_rounded_once():
    x, weights = (
        torch.ones(1, dtype=torch.half, requires_grad=True),
        torch.ones(70_000, requires_grad=True),
    )
    zeros = torch.zeros(len(weights), dtype=torch.int64)
    mean = ti.segment_reduce(x, zeros, 1, "mean", source=zeros, weights=weights)
    mean.backward(torch.full_like(mean, 1e-3))
    assert [x.grad.item(), weights.grad.sum().item()] == pytest.approx([1e-3, 1e-3], rel=2e-3)
