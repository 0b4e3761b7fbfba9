"""Every function gives the plain loop's bits."""

import math

import pytest
import reference
import torch
from reference import assert_same_bits
from table import COMPLEX, FLOATS, IN_PLACE_OPS, INTEGERS, OPS, REDUCTIONS, as_tuple, each, values

import torch_inplace as ti


@each(OPS)
def test_matches_the_loop_in_every_dtype(op, device, instruction_set):
    for dtype in op.dtypes:
        for sample in op.samples(dtype, device):
            expected = op.expected(sample)
            op.assert_matches(op(sample), expected)


@each(OPS)
def test_writes_only_its_destination(op, device):
    for sample in op.samples(device=device):
        before = sample.map(torch.clone)
        results = as_tuple(op(sample))
        for at, arg in enumerate(sample.args):
            if at == op.destination:
                assert results[0] is arg
                assert arg._version == 1
            elif isinstance(arg, torch.Tensor):
                assert_same_bits(arg, before.args[at])
                assert arg._version == 0
        if op.destination is None:
            tensors = [t for t in (*results, *sample.args) if torch.is_tensor(t) and t.numel()]
            assert len({t.untyped_storage().data_ptr() for t in tensors}) == len(tensors)


def reversed_strides(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def with_gaps(tensor):
    room = tensor.new_zeros([2 * size + 1 for size in tensor.shape])
    return room[tuple(slice(1, None, 2) for _ in tensor.shape)].copy_(tensor)


def lazily_conjugated(tensor):
    return tensor.conj().resolve_conj().conj()


def lazily_negated(tensor):
    return torch._neg_view(-tensor) if tensor.is_complex() else tensor


@each(OPS)
@pytest.mark.parametrize("layout", [reversed_strides, with_gaps, lazily_conjugated, lazily_negated])
def test_any_layout_gives_the_same_bits(op, layout, device):
    dtype = torch.complex64 if torch.complex64 in op.dtypes else torch.float32
    for sample in op.samples(dtype, device):
        expected = op.expected(sample)
        for chosen in (*sample.args, "all"):
            if chosen is None or isinstance(chosen, (int, list)):
                continue
            laid_out = sample.map(
                lambda t, c=chosen: layout(t.clone()) if t is c or isinstance(c, str) else t.clone()
            )
            op.assert_matches(op(laid_out), expected)


def test_a_lazy_destination_keeps_the_sign_of_zero(device):
    x = torch.tensor([1 + 2j], device=device).conj().imag
    ti.alias_inplace_add(x, 0, 2.0)
    assert_same_bits(x, torch.tensor([0.0]))


@each([op for op in OPS if op.name.startswith(("tensor_scatter", "gather", "alias_inplace"))])
def test_expanded_inputs(op, device):
    sample = op.samples(device=device)[0]
    for at, arg in enumerate(sample.args):
        if at != op.destination:
            args = [a[:1].expand_as(a) if a is arg else a.clone() for a in sample.args]
            expected = op.reference(*args)
            op.assert_matches(op.function(*args), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", ["drop", "wrap"])
def test_every_index_dtype_at_its_extremes(dtype, mode, device):
    info = torch.iinfo(dtype)
    i = torch.tensor([info.min, 2, info.max, 0, info.max - 1], dtype=dtype, device=device)
    x, v = values((7, 2)).to(device), values((5, 2)).to(device)
    assert_same_bits(
        ti.inplace_add(x, i, v, mode=mode), reference.write_rows(x, i, v, "add", 0, mode)
    )
    assert_same_bits(ti.alias_inplace_read(x, i, mode=mode), reference.read_rows(x, i, 0, mode))


def awkward_values(dtype):
    if dtype in INTEGERS:
        info = torch.iinfo(dtype)
        return torch.tensor([info.min or 3, info.max, 1, 7, -1 if info.min else 2], dtype=dtype)
    if dtype in COMPLEX:
        parts = awkward_values(dtype.to_real())
        return torch.complex(*torch.cartesian_prod(parts, parts).T)[::3]
    info = torch.finfo(dtype)
    numbers = [0.0, -0.0, 1.0, -3.0, math.inf, -math.inf, math.nan, info.max, info.tiny / 4]
    return torch.tensor(numbers, dtype=torch.float64).to(dtype)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_pair_of_awkward_values(reduction, device, instruction_set):
    function = getattr(ti, f"tensor_scatter_{reduction}")
    for dtype in set(REDUCTIONS[reduction]) & {*INTEGERS, *FLOATS, *COMPLEX}:
        awkward = awkward_values(dtype).to(device)
        count = len(awkward)
        x = awkward[:, None].expand(count, count).reshape(1, -1)
        updates = awkward[None].expand(count, count).reshape(1, -1)
        indices = torch.tensor([[0]], device=device)
        expected = reference.scatter(x, indices, updates, reduction)
        assert_same_bits(function(x, indices, updates), expected, any_nan=True)


@pytest.mark.parametrize("dtype", reference.HALVES)
def test_every_16_bit_float_widens_and_rounds_correctly(dtype, device, instruction_set):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device).view(dtype)[None]
    for factor in (1.0, 1.5, 0.3):
        v = torch.tensor(factor, dtype=dtype, device=device).expand_as(x).contiguous()
        expected = (x.float() * v.float()).to(dtype)
        assert_same_bits(ti.tensor_scatter_mul(x, [[0]], v), expected, any_nan=True)


@pytest.mark.parametrize(("dtype", "count"), [(torch.bfloat16, 2000), (torch.float16, 5000)])
def test_16_bit_sums_round_once(dtype, count, device):
    x = torch.zeros(1, dtype=dtype, device=device)
    ti.alias_inplace_add(x, torch.zeros(count, dtype=torch.int64, device=device), 1.0)
    assert x.item() == count


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float8_e5m2, torch.bool])
def test_moves_keep_every_bit_pattern(dtype, device):
    x = torch.randint(0, 256, (512, 64), dtype=torch.uint8, device=device).view(dtype)
    order = torch.randperm(512, device=device)
    expected = x.view(torch.uint8)[order].view(dtype)
    assert_same_bits(ti.alias_inplace_read(x, order), expected)
    assert_same_bits(ti.inplace_update(x, order.argsort(), x), expected)
    assert_same_bits(ti.deep_copy(x[:, ::2]), x[:, ::2])
    assert_same_bits(ti.select(True, x, expected), x)


def test_updates_that_share_the_destination_are_read_first(device):
    x = values((300, 40)).to(device)
    permutation = torch.randperm(300, device=device)
    expected = x[permutation.argsort()]
    assert_same_bits(ti.alias_inplace_update(x, permutation, x), expected)
    expected = torch.cat([x[:1], x[1:] + x[:-1]])
    assert_same_bits(ti.alias_inplace_add(x, torch.arange(1, 300), x[:-1]), expected)


def test_indices_that_share_the_destination_are_read_first(device):
    x = torch.randperm(5000, device=device)
    expected = x.argsort()
    assert_same_bits(ti.alias_inplace_update(x, x, torch.arange(5000, device=device)), expected)


def test_overlap_is_found_across_storages():
    array = torch.arange(3000.0).numpy()
    x, v = torch.from_numpy(array[1:]), torch.from_numpy(array[:-1])
    assert_same_bits(ti.alias_inplace_update(x, torch.arange(2999), v), torch.arange(2999.0))


def test_select_reads_sides_that_overlap_out_first(device):
    x = values((200, 200)).to(device)
    cond = values((200, 200), torch.bool).to(device)
    expected = reference.select(cond, x, x.T)
    assert_same_bits(ti.select(cond, x, x.T, out=x), expected)
    expected = reference.select(cond, cond.T, ~cond)
    assert_same_bits(ti.select(cond, cond.T, ~cond, out=cond), expected)


def test_select_into_another_tensor(device):
    t, e = values((2, 3, 2)).to(device)
    cond = torch.tensor([True, False, True], device=device)
    for out in (torch.empty_like(t), t.new_empty(0), with_gaps(t)):
        assert ti.select(cond, t, e, out=out) is out
        assert_same_bits(out, reference.select(cond, t, e))


@each(IN_PLACE_OPS)
def test_a_copy_on_write_twin_is_left_alone(op):
    sample = op.samples()[0]
    twin = torch._lazy_clone(sample.args[op.destination])
    before, expected = twin.clone(), op.expected(sample)
    op.assert_matches(op(sample), expected)
    assert_same_bits(twin, before)


def test_empty(device):
    assert_same_bits(ti.empty((2, 3), torch.int16, True, device=device), torch.zeros(2, 3).short())
    fresh = ti.empty_like(torch.ones(2, 3, device=device).T)
    assert (fresh.shape, fresh.stride(), fresh.device.type) == ((3, 2), (1, 3), device)
    assert_same_bits(ti.empty_like(fresh, init=True), torch.zeros(3, 2))
    with torch.device("meta"):
        assert ti.empty([4], torch.float32).is_meta


@pytest.mark.parametrize("reduction", ["update", "add", "sub", "min", "max"])
def test_tensorflow_aliases(reduction):
    assert getattr(ti, f"tensor_scatter_nd_{reduction}") is getattr(
        ti, f"tensor_scatter_{reduction}"
    )
