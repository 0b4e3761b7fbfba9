"""A tuple of index tensors keeps its released meaning, with a warning."""

import inspect

import numpy as np
import pytest
import torch
from compiling import fresh_compiler as fresh_compiler
from reference import assert_same_bits
from table import OPS, each

import torch_inplace as ti

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BY_COORDINATES = [op for op in OPS if "indices" in inspect.signature(op.function).parameters]
GRID = torch.arange(9).view(3, 3)
ROWS, COLUMNS = torch.tensor([0, 1]), torch.tensor([2, 2])


@each(BY_COORDINATES)
@pytest.mark.parametrize("form", [torch.clone, np.asarray], ids=["tensors", "arrays"])
def test_a_tuple_of_indices_warns_at_the_callers_line(op, form):
    sample = op.samples()[0]
    expected = op.expected(sample)
    at = list(inspect.signature(op.function).parameters).index("indices")
    args = [tuple(map(form, arg)) if k == at else arg for k, arg in enumerate(sample.args)]
    with pytest.warns(UserWarning, match="stack") as caught:
        result, line = op.function(*args), inspect.currentframe().f_lineno
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]
    op.assert_matches(result, expected)


@pytest.mark.parametrize("indices", [(ROWS, [2, 2]), (ROWS,), torch.where(GRID > 6)], ids=str)
def test_other_spellings_of_advanced_indexing_warn(indices):
    with pytest.warns(UserWarning, match="stack"):
        ti.gather_nd(GRID, indices)


def test_plain_coordinates_and_both_mends_do_not_warn():
    for one in [(1, 2), (ROWS[1], COLUMNS[0]), (np.int64(1), 2)]:
        assert ti.gather_nd(GRID, one).item() == 5
    for two in [((0, 1), (2, 2)), ([0, 1], [2, 2]), [ROWS, COLUMNS]]:
        assert ti.gather_nd(GRID, two).tolist() == [1, 8]
    assert_same_bits(ti.gather_nd(GRID, torch.stack((ROWS, COLUMNS), dim=-1)), GRID[ROWS, COLUMNS])


def test_a_warning_that_is_an_error_leaves_the_destination_alone():
    x = GRID.clone()
    with pytest.raises(UserWarning):
        ti.tensor_scatter_add_(x, (ROWS, COLUMNS), 1)
    assert_same_bits(x, GRID)


@pytest.mark.usefixtures("fresh_compiler")
def test_compiling_warns_at_the_callers_line_and_keeps_one_graph():
    def calls(x, rows, columns):
        read = ti.gather_nd(x, (rows, columns))
        written = ti.tensor_scatter_update(x, (rows.numpy(), columns.numpy()), -1)
        return read, written, ti.gather_nd(x, (rows[1], 2)), ti.gather_nd(x, ((0, 1), (2, 2)))

    with pytest.warns(UserWarning, match="stack") as caught:
        results = torch.compile(calls, fullgraph=True, backend="eager")(GRID, ROWS, COLUMNS)
    first = calls.__code__.co_firstlineno
    places = [(each.filename, each.lineno) for each in caught if "stack" in str(each.message)]
    assert places == [(__file__, first + 1), (__file__, first + 2)]
    written = [[0, -1, 2], [3, 4, 5], [6, 7, -1]]
    assert [result.tolist() for result in results] == [[1, 8], written, 5, [1, 8]]

    with pytest.warns(UserWarning, match="stack") as caught:
        torch.compile(ti.gather_nd, fullgraph=True, backend="eager")(GRID, (ROWS, COLUMNS))
    assert caught[0].filename == __file__
