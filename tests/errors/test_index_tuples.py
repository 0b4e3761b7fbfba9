"""A tuple of index tensors could list axes or coordinates, so it is refused."""

import inspect

import numpy as np
import pytest
import torch
from compiling import fresh_compiler as fresh_compiler
from reference import assert_same_bits
from refusals import refused
from table import OPS, each

import torch_inplace as ti

BY_COORDINATES = [op for op in OPS if "indices" in inspect.signature(op.function).parameters]
BOTH_READINGS = r"torch\.stack\(indices, dim=-1\).*pass a list"
GRID = torch.arange(9).view(3, 3)
ROWS, COLUMNS = torch.tensor([0, 1]), torch.tensor([2, 2])


class ArrayLike:
    def __array__(self):
        return np.array([0, 1])


@each(BY_COORDINATES)
@pytest.mark.parametrize("form", [torch.clone, np.asarray], ids=["tensors", "arrays"])
def test_every_function_refuses_a_tuple_and_takes_a_list(op, form):
    sample = op.samples()[0]
    expected = op.expected(sample)
    at = list(inspect.signature(op.function).parameters).index("indices")

    def call(holder):
        args = list(sample.args)
        args[at] = holder(map(form, args[at]))
        return op.function(*args)

    with refused(TypeError, BOTH_READINGS, sample.args[0]):
        call(tuple)
    op.assert_matches(call(list), expected)


@pytest.mark.parametrize(
    "indices",
    [
        (ROWS, [2, 2]),
        ([2, 2], ROWS.numpy()),
        (ROWS,),
        (1, COLUMNS),
        (ROWS[:, None], COLUMNS),
        (ROWS[:0], COLUMNS[:0]),
        (slice(None), COLUMNS),
        (ArrayLike(), ArrayLike()),
        torch.where(GRID > 6),
        ROWS.sort(),
    ],
)
def test_other_spellings_of_advanced_indexing(indices):
    x = GRID.clone()
    with refused(TypeError, BOTH_READINGS):
        ti.gather_nd(x, indices)
    with refused(TypeError, BOTH_READINGS, x):
        ti.tensor_scatter_add_(x, indices, 1)


def test_plain_coordinates_and_both_readings_are_taken():
    for one in [(1, 2), (ROWS[1], COLUMNS[0]), (np.int64(1), 2), (np.array(1), 2)]:
        assert ti.gather_nd(GRID, one).item() == 5
    for two in [((0, 1), (2, 2)), ([0, 1], [2, 2]), [ROWS, COLUMNS]]:
        assert ti.gather_nd(GRID, two).tolist() == [1, 8]
    assert_same_bits(ti.gather_nd(GRID, torch.stack((ROWS, COLUMNS), dim=-1)), GRID[ROWS, COLUMNS])


AMBIGUOUS = {
    "read": lambda x, rows, columns: ti.gather_nd(x, (rows, columns)),
    "write": lambda x, rows, columns: ti.tensor_scatter_add_(x, (rows, columns), 1),
    "arrays": lambda x, rows, columns: ti.tensor_scatter_add_(x, (np.array([0, 1]), [2, 2]), 1),
    "zeros": lambda x, rows, columns: ti.scatter_nd((rows, columns), x[0, :2], (3, 3)),
}


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("name", AMBIGUOUS)
def test_compiled_and_traced_code_refuses_it_too(name):
    x, call = GRID.clone(), AMBIGUOUS[name]
    # With one graph asked for, Dynamo reports any exception inside one of its own.
    with refused(torch._dynamo.exc.Unsupported, BOTH_READINGS, x):
        torch.compile(call, backend="eager", fullgraph=True)(x, ROWS, COLUMNS)
    for function in (torch.compile(call, backend="eager"), torch.fx.symbolic_trace(call)):
        with refused(TypeError, BOTH_READINGS, x):
            function(x, ROWS, COLUMNS)


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_and_traced_code_takes_what_is_not_ambiguous():
    def calls(x, rows, columns):
        return [ti.gather_nd(x, i) for i in ((rows[1], 2), ((0, 1), (2, 2)), [rows, columns])]

    compiled = torch.compile(calls, backend="eager", fullgraph=True)
    for function in (compiled, torch.fx.symbolic_trace(calls)):
        assert [read.tolist() for read in function(GRID, ROWS, COLUMNS)] == [5, [1, 8], [1, 8]]
