"""Compiled code converts numbers and arrays as eager mode does, and refuses the same ones."""

import numpy as np
import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler

import torch_inplace as ti

pytestmark = pytest.mark.usefixtures("fresh_compiler")

ROW = torch.tensor([0])


@pytest.mark.parametrize(
    ("dtype", "held", "refused"),
    [
        (torch.int8, np.array([100]), np.array([300])),
        (torch.uint8, np.int64(1), np.int64(-1)),
        (torch.bool, [np.int32(1)], [np.int32(2)]),
        (torch.int64, np.array([2.0]), np.array([1.5])),
        (torch.int32, np.float32(2), np.float32("nan")),
        (torch.float32, np.array([2 + 0j]), np.array([2 + 1j])),
        (torch.int8, 100, 300),
        (torch.int16, 2.0, 1.5),
        (torch.int16, [2.0], [1.5]),
    ],
    ids=str,
)
def test_a_value_that_the_dtype_cannot_hold(dtype, held, refused):
    compiled = torch.compile(ti.alias_inplace_update, fullgraph=True, dynamic=True)
    x = torch.zeros(2, dtype=dtype)
    expected = ti.inplace_update(x, ROW, held)
    assert_same_trees(compiled(x, ROW, held), expected)
    with pytest.raises((ValueError, RuntimeError), match=f"{dtype} cannot hold"):
        compiled(x, ROW, refused)
    assert_same_trees(x, expected)


def test_an_unsigned_index_does_not_count_from_the_end():
    x, rows = torch.zeros(2), [torch.tensor(2**64 - 1, dtype=torch.uint64)]
    with pytest.raises(ValueError, match="int64"):
        torch.compile(ti.alias_inplace_update, backend="aot_eager", fullgraph=True)(x, rows, 1)
    assert not x.any()


def test_numbers_keep_their_bits():
    def function(real, complex_):
        # Just above a tie of float32, which float64 rounds to the tie.
        large = ti.inplace_update(real, ROW, 2**60 + 2**36 + 1)
        return large, [ti.inplace_update(complex_, ROW, zero) for zero in (-0.0, [-0.0], -1j)]

    arguments = torch.ones(1), torch.ones(1, dtype=torch.complex64)
    assert_same_trees(torch.compile(function, fullgraph=True)(*arguments), function(*arguments))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_refuses_an_array_too(strict):
    class Store(torch.nn.Module):
        def __init__(self, number):
            super().__init__()
            self.number = number

        def forward(self, x):
            return ti.inplace_update(x, ROW, np.array([self.number]))

    x = torch.zeros(2, dtype=torch.int8)
    program = torch.export.export(Store(100), (x,), strict=strict)
    assert program.module()(x).tolist() == [100, 0]
    assert "torch_inplace_compiled" not in str(program.graph)
    with pytest.raises((ValueError, RuntimeError), match="cannot hold"):
        torch.export.export(Store(300), (x,), strict=strict).module()(x)
