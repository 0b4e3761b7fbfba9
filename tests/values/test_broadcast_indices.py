"""Indices that broadcast against each other, as in `x[rows[:, None], columns] = v`."""

import random

import numpy as np
import pytest
import torch
from reference import assert_same_bits
from table import values

import torch_inplace as ti
from benchmarks.allocations import allocations
from torch_inplace import functional


def plain_loop(x, indices, v, accumulate):
    """NumPy takes the entries in row-major order."""
    wide = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
    result, updates = x.to(wide, copy=True).numpy(), v.to(wide).numpy()
    key = tuple(slice(None) if each is None else each.numpy() for each in indices)
    places = np.arange(result.size).reshape(result.shape)[key]
    flat, updates = result.flatten(), np.broadcast_to(updates, places.shape).flatten()
    if accumulate:
        np.add.at(flat, places.flatten(), updates)
    else:
        flat[places.flatten()] = updates
    return torch.from_numpy(flat).view(x.shape).to(x.dtype)


@pytest.mark.parametrize("seed", range(40))
def test_large_grids_give_the_loops_bits(seed, set_threads, instruction_set):
    draw = random.Random(seed)
    set_threads(draw.choice([1, 2, 5]))
    dtype = draw.choice([torch.float32, torch.bfloat16, torch.bool, torch.complex128, torch.int16])
    shapes = draw.choice(
        [
            [(150, 1), (130,)],
            [(130,), (150, 1)],
            [(9000, 1), (9000, 2)],
            [(4, 5000), (5000,)],
            [(30, 1, 1, 1), (25, 1, 1), (24, 1)],
            [(), (140, 140)],
        ]
    )
    for _ in range(draw.randrange(3)):
        shapes.insert(draw.randrange(len(shapes) + 1), None)
    sizes = [draw.choice([1, 3] if shape is None else [1, 7, 40]) for shape in shapes]
    indices = [
        None if shape is None else torch.randint(-size, size, shape, dtype=torch.int32)
        for shape, size in zip(shapes, sizes, strict=True)
    ]
    x = values(sizes[::-1], dtype).permute(*reversed(range(len(sizes))))
    x = draw.choice([x, x.contiguous()])
    selected = torch.ops.aten.index(x, indices).shape
    v = values(draw.choice([selected, selected, selected[-1:], ()]), dtype)
    for accumulate in (False, True):
        expected = plain_loop(x, indices, v, accumulate)
        assert_same_bits(functional.index_put(x, indices, v, accumulate), expected)
        assert_same_bits(functional.index_put_(x.clone(), indices, v, accumulate), expected)


def test_bad_indices_and_the_other_bounds():
    x, rows = torch.zeros(200, 200), torch.arange(200)
    columns = rows.clone().index_fill_(0, torch.tensor([199]), 203)
    with pytest.raises(IndexError, match="203 at position 199 is out of range for axis 1"):
        functional.index_put_(x, (rows[:, None], columns), 1.0)
    assert not x.any() and x._version == 0
    for bounds, fourth in [("drop", 1), ("wrap", 2)]:
        line = functional.index_put(x, (columns[:, None], columns), 1.0, True, bounds=bounds)[0]
        assert line.tolist() == [1] * 3 + [fourth] + [1] * 195 + [0]


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("learns", [False, True])
def test_they_are_not_written_out(learns, accumulate):
    weight, rows = torch.ones(1000, 1000, requires_grad=learns), torch.arange(0, 1000, 2)
    expected = weight.clone().index_put_((rows[:, None], rows), torch.tensor(5.0), accumulate)
    for write in (torch.index_put_, functional.index_put_):
        x, arguments = weight.clone(), ((rows[:, None], rows), torch.tensor(5.0), accumulate)
        with ti.enable(strict=True):
            assert allocations(lambda: write(x, *arguments)).total < 40_000  # noqa: B023
        assert torch.equal(x, expected)
        if learns:
            found, wanted = (
                torch.autograd.grad(y, weight, y.detach(), retain_graph=True)[0]
                for y in (x, expected)
            )
            assert torch.equal(found, wanted)
