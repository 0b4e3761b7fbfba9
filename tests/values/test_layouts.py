"""Results have the strides of PyTorch's own, on real and on fake tensors."""

import itertools

import pytest
import torch
from reference import assert_same_bits
from table import values

import torch_inplace as ti


def channels_last(shape):
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return values(shape).to(memory_format=layout)


def assert_same_layout(function, expected, *args):
    result = function(*args)
    assert_same_bits(result, expected)
    assert result.stride() == expected.stride()
    assert function(*(arg.to("meta") for arg in args)).stride() == expected.stride()


@pytest.mark.parametrize(
    "row", [(3, 4, 5), (1, 4, 5), (3, 1, 1), (3, 1, 5), (1, 1, 1), (2, 3, 4, 2), (8, 200, 300)]
)
def test_concat_has_the_strides_of_cat(row):
    forms = [channels_last((2, *row)), channels_last((1, *row)), values((2, *row))]
    forms += [channels_last((4, *row))[::2], channels_last((2, *row[:-1], 2 * row[-1]))[..., ::2]]
    for parts in itertools.combinations_with_replacement(forms, 2):
        expected = torch.cat(parts)
        assert_same_bits(ti.concat(parts), expected)
        assert ti.concat(parts).stride() == expected.stride()
        on_meta = [torch.empty_strided(p.shape, p.stride(), device="meta") for p in parts]
        assert ti.concat(on_meta).stride() == expected.stride()


def test_a_part_without_rows_keeps_channels_last():
    x = channels_last((2, 3, 4, 5))
    assert ti.concat([x[:0], x]).stride() == x.stride()


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 8, 300, 300)])
def test_copies_keep_channels_last(shape):
    x = channels_last(shape)
    for function in [
        ti.deep_copy,
        lambda x: ti.split(x, [2, 0])[0],
        lambda x: ti.inplace_add(x, [0], 0),
        lambda x: ti.tensor_scatter_mul(x, [[0, 1]], 1),
        lambda x: ti.select([True, True], x, 0),
        lambda x: ti.select(False, 0, x),
    ]:
        assert_same_layout(function, x, x)
    assert ti.empty_like(x).stride() == x.stride()
    assert_same_layout(lambda mask: ti.select(mask, 1.0, 0.0), torch.where(x > 0, 1.0, 0.0), x > 0)


@pytest.mark.parametrize("shape", [(), (0,), (3,), (3, 2), (2, 0, 2)])
@pytest.mark.parametrize(("t", "e"), [(1.0, 0.0), (2, -1), (True, False), (1, 0.5)])
def test_two_numbers_take_the_shape_of_the_mask(t, e, shape, device):
    mask = values(shape, torch.bool).to(device)
    expected = torch.where(mask, t, e)
    assert_same_bits(ti.select(mask, t, e), expected)
    assert_same_bits(ti.select(mask, t, e, out=expected.new_empty(0)), expected)
    assert_same_bits(ti.select(mask, t, e, out=torch.empty_like(expected)), expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize("shape", [(7,), (3, 5)])
def test_select_among_a_few_elements_with_gaps(shape, dtype):
    t, e = (values((*shape, step), dtype)[..., 0] for step in (2, 3))
    cond = (torch.rand(*shape, 2) < 0.5)[..., 1]
    for other in (e, e.contiguous(), e.flatten()[0]):
        assert_same_bits(ti.select(cond, t, other), torch.where(cond, t, other))
        assert_same_bits(ti.select(cond.any(), other, t), torch.where(cond.any(), other, t))
