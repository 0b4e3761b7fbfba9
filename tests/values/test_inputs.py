"""Numbers, lists and NumPy arrays give the result that a clean tensor gives."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from reference import assert_same_bits
from table import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS, OPS, each, values

import torch_inplace as ti

# torch warns when it wraps a read-only array.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:ComplexHalf")


def backwards(array):
    return np.flip(np.flip(array).copy())


def read_only(array):
    array.flags.writeable = False
    return array


def other_byte_order(array):
    return array.astype(array.dtype.newbyteorder())


def field_of_records(array):
    """Unaligned, with strides that are no multiple of the element's size."""
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def nested(array, container, leaf):
    if array.ndim == 0:
        return leaf(array)
    return container(nested(part, container, leaf) for part in array)


ARRAYS = {
    "array": lambda array: array,
    "fortran": lambda array: array.copy(order="F"),
    "backwards": backwards,
    "read-only": read_only,
    "other byte order": other_byte_order,
    "field of records": field_of_records,
}
LISTS = {
    "lists": lambda array: array.tolist(),
    "tuples": lambda array: nested(array, tuple, lambda leaf: leaf.item()),
    "numpy scalars": lambda array: nested(array, list, lambda leaf: leaf[()]),
    "list of arrays": lambda array: list(array) if array.ndim else array,
    "list of tensors": lambda array: list(torch.from_numpy(array)) if array.ndim else array,
}


@each(OPS)
@pytest.mark.parametrize("form", [*ARRAYS, *LISTS])
def test_any_argument_but_a_destination_may_take_any_form(op, form):
    # The dtypes that Python's numbers stand for where no tensor says otherwise.
    for dtype in {torch.float32, torch.int64, torch.complex64, torch.bool} & set(op.dtypes):
        for sample in op.samples(dtype):
            expected = op.expected(sample)
            for at, arg in enumerate(sample.args):
                if not torch.is_tensor(arg) or at == op.destination:
                    continue
                if form in LISTS and arg.numel() == 0:
                    continue  # it would spell neither its shape nor its dtype
                args = list(sample.map(torch.clone).args)
                args[at] = (ARRAYS | LISTS)[form](args[at].numpy())
                op.assert_matches(op(replace(sample, args=args)), expected)


@pytest.mark.parametrize("form", ARRAYS)
@pytest.mark.parametrize("code", "?bBhHiIlLqQefdFD")
@pytest.mark.parametrize("shape", [(), (1,), (3, 1), (0, 2)])
def test_every_numpy_dtype(code, form, shape):
    array = np.ones(shape, code)
    expected = torch.ones(shape, dtype=getattr(torch, array.dtype.name))
    assert_same_bits(ti.deep_copy(ARRAYS[form](array)), expected)


@pytest.mark.parametrize("code", "bBhHiIlLqQ")
def test_every_numpy_integer_is_an_index(code):
    x, one = values((3, 2)), np.dtype(code).type(1)
    assert_same_bits(ti.alias_inplace_read(x, one), x[1])
    assert_same_bits(ti.alias_inplace_read(x, [one, 0], dim=one), x[:, [1, 0]])
    assert_same_bits(ti.gather_nd(x, np.array([[2, 1]], code)), x[2, 1:])
    assert_same_bits(ti.gather_nd(x, [[1], [0], [1]], one), x[[0, 1, 2], [1, 0, 1]])


def test_a_numpy_index_beyond_int64_is_not_a_negative_one():
    x, huge = values((3,)), np.uint64(2**64 - 1)
    for i in (huge, [huge], [0, huge], np.array([huge]), [np.array(huge)]):
        with pytest.raises(IndexError, match=str(huge)):
            ti.alias_inplace_read(x, i)


def numbers_for(dtype):
    if dtype in INTEGERS:
        return [torch.iinfo(dtype).min, torch.iinfo(dtype).max, True]
    if dtype == torch.bool:
        return [True, False, 1, 0]
    reals = [0.1, -0.0, 3, True, 2**53 + 1, 1e300, -math.inf, 1e-300]
    return [*reals, 0.1 - 2j, complex(1, 1e300)] if dtype.is_complex else reals


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_updates_take_the_destinations_dtype(dtype, device):
    x = values((2, 1), dtype).to(device)
    for number in numbers_for(dtype):
        exact = torch.complex128 if dtype.is_complex else torch.float64
        exact = dtype if dtype == torch.bool or dtype in INTEGERS else exact
        expected = torch.tensor([number], dtype=exact).to(dtype)
        for form in (number, [number], np.array(number)[()], np.array([number])):
            assert_same_bits(ti.inplace_update(x, 1, form)[1], expected)
            assert_same_bits(ti.select(False, x[0], form), expected)
        filled = ti.gather_nd(x, [-1], mode="drop", fill_value=number)
        assert_same_bits(filled, expected)


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX])
def test_integers_beyond_64_bits_round_as_floats(dtype):
    x = torch.zeros(2, dtype=dtype)
    expected = torch.tensor([2.0**70, -math.inf], dtype=torch.float64).to(dtype)
    assert_same_bits(ti.inplace_update(x, None, [2**70, -(10**400)]), expected)


def test_whole_floats_fit_an_integer_dtype():
    x = torch.zeros(2, dtype=torch.uint8)
    for form in ([255.0, 2 + 0j], np.array([255.0, 2.0]), np.array([255, 2 + 0j])):
        assert ti.inplace_update(x, None, form).tolist() == [255, 2]


@pytest.mark.parametrize(
    "value",
    [
        *(True, 1, 1.5, 1j, [], [[], []], [True, 2], [1, 2.5], [1.5, 1j], range(3)),
        *(np.float16(0.1), np.float64(0.1), np.complex128(0.1j), np.int8(3), np.bool_(True)),
        *([np.float64(0.1), 0.1], [0.1, np.float64(0.1)], [np.float32(0.1), 2], [np.int8(1), 300]),
        *([torch.tensor(1.0), 2], [torch.tensor(0.1, dtype=torch.float64), 0.1]),
    ],
    ids=repr,
)
def test_with_no_destination_the_rule_is_as_tensors(value):
    expected = torch.as_tensor(value)
    assert_same_bits(ti.deep_copy(value), expected)
    assert_same_bits(ti.select(True, value, value), expected)


def test_the_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        assert ti.scatter_nd([[0]], [0.1], [1]).tolist() == [0.1]
        assert ti.deep_copy(0.1j).item() == 0.1j
    finally:
        torch.set_default_dtype(torch.float32)


def test_empty_lists_change_nothing(device):
    x = values((3, 2)).to(device)
    assert_same_bits(ti.inplace_add(x, [], []), x)
    assert_same_bits(ti.tensor_scatter_update(x, [], []), x)
    assert_same_bits(ti.scatter_nd([], [], [3, 2]), torch.zeros(3, 2))
    for updates in (x[:0], x[:0, 0], x[None][:0], np.empty((0, 2))):
        assert_same_bits(ti.tensor_scatter_add(x, [], updates), x)
    assert_same_bits(ti.scatter_nd([], x[:0], [3, 2]), torch.zeros(3, 2))
    assert_same_bits(ti.alias_inplace_read(x, []), x[:0])
    assert_same_bits(ti.concat([x, []]), x)
    assert_same_bits(ti.concat([[], [1, 2]]), torch.tensor([1, 2]))
    assert_same_bits(ti.select([], x[:0], 0), x[:0])


def test_sizes_may_take_any_form():
    x = values((3,))
    for sizes in ((1, 2), range(1, 3), np.array([1, 2], ">i2"), torch.tensor([1, 2])):
        assert [part.shape for part in ti.split(x, sizes)] == [(1,), (2,)]
        assert ti.empty(sizes, torch.bool).shape == (1, 2)
        assert ti.scatter_nd([[0, 1]], [5], sizes).tolist() == [[0, 5]]


def test_an_array_that_shares_the_destination_is_read_first():
    x = torch.arange(3000.0)
    assert_same_bits(
        ti.alias_inplace_update(x, range(1, 3000), x.numpy()[:-1])[1:], x.new_tensor(range(2999))
    )


def test_a_copying_function_leaves_an_array_alone():
    array = np.zeros(3, np.float32)
    for result in (ti.inplace_add(array, [], []), ti.deep_copy(array), ti.concat([array])):
        result += 1
    assert not array.any()


def test_tensors_in_a_list_keep_their_gradients():
    a, b = values((2,)).requires_grad_(), values((2,)).requires_grad_()
    ti.inplace_update(torch.zeros(3, 2), [1, 1], [a, b]).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("kind", [int, np.int64, np.int8, np.uint32])
def test_lists_of_any_kind_of_integer(kind):
    x, pairs = values((4, 3)), [[kind(3), kind(0)], [kind(1), 2]]
    assert_same_bits(ti.gather_nd(x, pairs), x[[3, 1], [0, 2]])
    assert_same_bits(ti.alias_inplace_read(x, pairs[0]), x[[3, 0]])
    with pytest.raises(ValueError, match="ragged"):
        ti.gather_nd(x, [pairs[0], pairs[1][:1]])
    with pytest.raises(IndexError, match="does not fit"):
        ti.alias_inplace_read(x, [kind(0), np.uint64(2**64 - 1)])


def test_concat_of_short_strided_parts():
    parts = [values((3, rows, 4)).permute(1, 2, 0)[:, ::2] for rows in (2, 0, 5, 1)]
    parts += [values(()).expand(2, 2, 3)]
    assert_same_bits(ti.concat(parts), torch.cat(parts))
