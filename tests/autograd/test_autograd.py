"""Gradients, to the second order and in both modes."""

import math

import pytest
import torch
from reference import assert_same_bits
from table import DIFFERENTIABLE_OPS, IN_PLACE_OPS, OPS, REDUCTIONS, each, values
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

import torch_inplace as ti
from torch_inplace import functional


def requiring_grad(tensor):
    return tensor.requires_grad_() if tensor.is_floating_point() or tensor.is_complex() else tensor


def check_derivatives(function, args):
    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, args, check_forward_ad=True, **options)
    assert gradgradcheck(function, args, check_fwd_over_rev=True, **options)


@each(DIFFERENTIABLE_OPS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=["real", "complex"])
def test_gradcheck(op, dtype, device):
    if dtype not in op.dtypes:
        pytest.skip("complex numbers have no order")
    for sample in op.samples(dtype, device):
        check_derivatives(op.pure(sample), sample.map(requiring_grad).args)


@each(IN_PLACE_OPS)
def test_gradcheck_through_a_view(op, device):
    dtype = torch.complex128 if torch.complex128 in op.dtypes else torch.float64
    for sample in op.samples(dtype, device)[:2]:

        def through_view(*args, sample=sample):
            args = list(args)
            base = torch.stack([args[op.destination], 2 * args[op.destination]], dim=-1)
            args[op.destination] = base[..., 1].conj()
            op.function(*args, **sample.kwargs)
            return base

        assert gradcheck(through_view, sample.map(requiring_grad).args, check_forward_ad=True)
        assert gradgradcheck(through_view, sample.args, fast_mode=True)


@each(IN_PLACE_OPS)
def test_gradcheck_when_only_the_updates_need_it(op, device):
    sample = op.samples(torch.float64, device)[0]
    destination = sample.args[op.destination]
    args = sample.map(lambda t: t if t is destination else requiring_grad(t)).args
    check_derivatives(op.pure(sample), args)


@pytest.mark.parametrize("reduction", ["update", "add", "mul", "div", "max"])
def test_updates_may_be_a_view_of_the_destination(reduction, device):
    def write(w):
        x = w * 1
        return getattr(ti, f"tensor_scatter_{reduction}_")(x, [[2], [0]], x[:2])

    check_derivatives(write, [values((3, 2), torch.float64).to(device).requires_grad_()])


def test_only_the_last_update_has_a_gradient(device):
    x = torch.zeros(3, 2, device=device, requires_grad=True)
    v = torch.ones(3, 2, device=device, requires_grad=True)
    ti.alias_inplace_update(x.clone(), [1, 1, 1], v).sum().backward()
    assert v.grad.tolist() == [[0, 0], [0, 0], [1, 1]]
    assert x.grad.tolist() == [[1, 1], [0, 0], [1, 1]]


@pytest.mark.parametrize("zeros", range(5))
def test_mul_is_right_at_zero_to_the_third_order(zeros, device):
    factors = values((4,), torch.float64).to(device)
    factors[:zeros] = 0

    def ours(f):
        return ti.tensor_scatter_mul(f[:1], [[0], [0], [0]], f[1:])[0]

    def plain(f):
        return f[0] * f[1] * f[2] * f[3]

    for _ in range(3):
        ours, plain = torch.func.jacrev(ours), torch.func.jacrev(plain)
        torch.testing.assert_close(ours(factors), plain(factors))


def test_mul_is_right_when_the_product_underflows(device):
    v = torch.tensor([1e-30, 1e-30], device=device, requires_grad=True)
    ti.tensor_scatter_mul(torch.ones(1, device=device), [[0], [0]], v).backward()
    assert_same_bits(v.grad, v)


@pytest.mark.parametrize(
    ("function", "loser"), [(ti.tensor_scatter_max, 0), (ti.tensor_scatter_min, 9)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ties_share_evenly(function, loser, dtype, device):
    options = {"dtype": dtype, "device": device, "requires_grad": True}
    x = torch.tensor([5, loser, 5, 5], **options)
    v = torch.tensor([5, 5, loser, 5, 5, 5, math.nan], **options)
    function(x, [[0], [0], [0], [0], [1], [1], [3]], v).sum().backward()
    assert x.grad.tolist() == [0.25, 0, 1, 0]
    assert v.grad.tolist() == [0.25, 0.25, 0, 0.25, 0.5, 0.5, 1]


@pytest.mark.parametrize("reduction", ["update", "add", "mul", "div", "min"])
@pytest.mark.parametrize("padding", [0.0, math.nan, math.inf])
def test_a_dropped_entry_has_zero_gradient_whatever_it_holds(reduction, padding, device):
    x = torch.tensor([3.0], device=device, requires_grad=True)
    v = torch.tensor([2.0, padding], device=device, requires_grad=True)
    getattr(ti, f"tensor_scatter_{reduction}")(x, [[0], [-1]], v, mode="drop").backward()
    assert v.grad[1] == 0
    assert v.grad.isfinite().all()
    assert x.grad.isfinite().all()


def test_select_keeps_a_nan_gradient_on_its_side(device):
    t, e = (torch.ones(2, device=device, requires_grad=True) for _ in range(2))
    ti.select([True, False], t, e).backward(torch.tensor([math.nan, math.inf], device=device))
    assert t.grad[1] == 0
    assert e.grad.tolist() == [0, math.inf]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_read_sums_its_gradient_in_index_order(dtype, device):
    x = torch.zeros(5, 33, dtype=dtype, device=device, requires_grad=True)
    i, gradient = torch.randint(5, (4000, 1)), values((4000, 33), dtype).to(device)
    ti.gather_nd(x, i).backward(gradient)
    assert_same_bits(x.grad, ti.scatter_nd(i, gradient, x.shape))


@each(
    [op for op in OPS if "inplace" in op.name or "scatter_" in op.name[1:] or "gather" in op.name]
)
def test_backward_keeps_its_own_indices(op, device):
    def gradients(overwrite):
        torch.manual_seed(0)
        sample = op.samples(device=device)[0].map(requiring_grad)
        result = op.pure(sample)(*sample.args)
        if overwrite:
            sample.args[1].zero_()
        inputs = [arg for arg in sample.args if arg.requires_grad]
        return torch.autograd.grad(result, inputs, torch.randn_like(result))

    op.assert_matches(gradients(overwrite=True), gradients(overwrite=False))


@each(IN_PLACE_OPS)
def test_a_write_invalidates_what_was_saved_of_the_destination(op):
    sample = op.samples()[0]
    weight = torch.ones((), requires_grad=True)
    loss = (weight * sample.args[op.destination]).sum()
    op(sample)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each([op for op in IN_PLACE_OPS if "select" not in op.name])
def test_a_write_saves_only_what_it_touches(op):
    x = torch.ones(1000, 4, requires_grad=True).clone()
    i = torch.tensor([[3], [5]]) if "scatter" in op.name else torch.tensor([3, 5])
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        op.function(x, i, torch.ones(2, 4, requires_grad=True))
    assert 0 < sum(t.untyped_storage().nbytes() for t in saved) <= 128


def test_a_sparse_gradient_passes_through_reads_and_writes():
    weight = torch.ones(3, 1, requires_grad=True)
    table = ti.alias_inplace_update(weight * 1, 1, 0)
    read = ti.alias_inplace_read(table, 0)
    looked_up = torch.nn.functional.embedding(torch.tensor([0, 1, 2]), table, sparse=True)
    (read.sum() + looked_up.sum()).backward()
    assert weight.grad.tolist() == [[2], [0], [1]]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_indices_are_checked_once_since_on_cuda_each_check_waits(reduction):
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            modes.extend(arg for arg in args if isinstance(arg, str))
            return function(*args, **kwargs or {})

    modes, x = [], values((3,)).requires_grad_()
    with Record():
        getattr(ti, f"tensor_scatter_{reduction}")(x, [[1], [1]], x[:2]).sum().backward()
    assert modes.count("raise") == 1


@pytest.mark.parametrize("scatter", [ti.tensor_scatter_min_, ti.tensor_scatter_max_])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_ties_have_the_same_gradient_in_a_crowded_destination(scatter, dtype):
    x, updates = (torch.randint(3, (rows, 4)).to(dtype) for rows in (9, 30))
    x[0, 0] = x[8, 0] = updates[:3, 1] = math.nan
    indices, cotangent = torch.randint(-1, 8, (30, 1)), values((9, 4), dtype)

    def gradients(spare_rows, recorded=False):
        leaves = [x.clone().requires_grad_(), updates.clone().requires_grad_()]
        padded = torch.cat([leaves[0], x.new_zeros(spare_rows, 4)])
        result = scatter(padded, indices, leaves[1], mode="drop")[:9]
        return torch.cat(
            torch.autograd.grad(result, leaves, cotangent, create_graph=recorded)
        ).detach()

    # Each size of destination takes another way, and so does a pass that autograd records.
    for spare_rows in (0, 100, 3000, 9000, 17_000):
        assert_same_bits(gradients(spare_rows), gradients(0, recorded=True))
        assert_same_bits(gradients(spare_rows), gradients(spare_rows, recorded=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("form", ["first axis", "last axis", "rows", "int32 rows"])
def test_products_have_the_same_gradient_without_a_sort(form, include_self, dtype):
    x, updates = (1 + torch.randn(rows, 3).to(dtype) / 20 for rows in (90, 5000))
    updates[:3, 0], updates[7, 1], x[1] = 0, -0.0, -x[1]
    index, cotangent = torch.randint(-1, 88, updates.shape), values(x.shape, dtype)

    def product(x, updates):
        options = {"reduce": "prod", "include_self": include_self, "bounds": "drop"}
        if form == "first axis":
            return functional.scatter_reduce(x, 0, index, updates, **options)
        if form == "last axis":
            return functional.scatter_reduce(x.T.contiguous(), 1, index.T, updates.T, **options).T
        rows = index[:, 0].to(torch.int32 if "int32" in form else torch.int64)
        return functional.index_reduce(x, 0, rows, updates, **options)

    leaves = x.requires_grad_(), updates.requires_grad_()
    # A backward pass that is recorded sorts the entries.
    walked, recorded = (
        torch.cat(torch.autograd.grad(product(*leaves), leaves, cotangent, create_graph=records))
        for records in (False, True)
    )
    assert_same_bits(walked, recorded.detach())
