"""Pooling by group in ONNX Runtime, with repeats, empty groups and dynamic sizes."""

import pytest
import torch
from exporting import AUTO, RUN_FAILED, assert_eager_bits, check, export
from table import values
from torch.testing import assert_close

import torch_inplace as ti
import torch_inplace.torch_scatter as ts
from torch_inplace import functional as F

SIZE = 6
LENGTHS = {0: AUTO}


def members(count, dtype=torch.float32):
    """Two groups stay empty, and some members tie."""
    return (values((count, 2, 2)) * 3).round(decimals=1).to(dtype), torch.randint(4, (count,)) + 1


def check_at_several_sizes(function, make, close=False, counts=(40, 1, 0)):
    example = make(9)
    program = export(function, *example, dynamic=[LENGTHS] * len(example))
    for count in counts:
        arguments = make(count)
        if close:
            assert_close(list(program(*arguments)), list(function(*arguments)), equal_nan=True)
        else:
            assert_eager_bits(program, function, *arguments)
    return program


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, *(pytest.param(d, marks=pytest.mark.long) for d in (torch.half, torch.int32))],
    ids=str,
)
def test_reductions_keep_the_loops_bits(dtype):
    def pool(x, index, weights):
        groups = ti.Groups(index - 2, SIZE, mode="drop")
        table = ti.segment_reduce(x, index, SIZE, "amax")
        return (
            table,
            ti.segment_reduce(x, groups, reduce="prod"),
            ti.segment_reduce(table, groups, None, "mean", source=index, weights=weights),
            ti.segment_argmin(x.transpose(0, 1), index, SIZE, dim=1),
            groups.counts,
            F.index_reduce(table, 0, index, x, "amin", include_self=False),
        )

    check_at_several_sizes(pool, lambda n: (*members(n, dtype), values((n, 2), dtype)))


def test_softmax_and_its_kin_are_close():
    def pool(x, index):
        return (
            ti.segment_softmax(x, index - 2, SIZE, mode="drop"),
            ti.segment_logsumexp(x, index, SIZE),
            ts.scatter_log_softmax(x, index, 0, dim_size=SIZE),
            ts.scatter_logsumexp(x, index, 0, dim_size=SIZE),
            ts.scatter_std(x, index, 0, dim_size=SIZE),
        )

    def make(count):
        x, index = members(count)
        return x.masked_fill((index == 3)[:, None, None], -torch.inf), index

    check_at_several_sizes(pool, make, close=True)


def test_torch_scatter():
    def pool(x, index):
        elementwise = (index[:, None, None] + torch.arange(2)) % SIZE
        return (
            ts.scatter_sum(x, index, 0),
            *ts.scatter_max(x, elementwise, 0, dim_size=SIZE),
            ts.scatter_mean(x, index, 0, x.new_ones(SIZE, 2, 2)),
            ts.gather_coo(ts.segment_coo(x, index, None, SIZE, "min"), index),
        )

    check_at_several_sizes(pool, members, counts=(40, 1))


def test_offsets():
    def pool(table, rows, offsets):
        reduced = ts.segment_csr(table, offsets[1:], reduce="mean")
        return (
            F.embedding_bag(rows, table.flatten(1), offsets, mode="max"),
            reduced,
            ts.gather_csr(reduced, offsets[1:]),
        )

    def make(count):
        cuts = torch.randint(count + 1, (count // 2 + 2,)).sort().values
        return members(count)[0], torch.randint(count, (count,)), torch.cat([cuts[:1] * 0, cuts])

    program = check_at_several_sizes(pool, make, counts=(40, 2))
    table, rows, offsets = make(9)
    for bad in [(rows + 9, offsets), (rows, offsets + 1), (rows, torch.tensor([0, 5, 3]))]:
        with pytest.raises(RUN_FAILED):
            program(table, *bad)


@pytest.mark.long
def test_the_options_of_an_embedding():
    rows, table = torch.tensor([[1, 1]]), values((3, 2)).requires_grad_()
    check(lambda rows: F.embedding_bag(rows, table, scale_grad_by_freq=True), rows)
    with pytest.raises(ValueError, match="max_norm cannot be exported"):
        export(lambda rows: F.embedding_bag(rows, table.detach() * 1, max_norm=1), rows)


@pytest.mark.long
def test_offsets_for_each_batch_and_a_nan():
    x, offsets = values((2, 5)), torch.tensor([[1, 1, 4], [0, 2, 5]])
    x[1, 3] = torch.nan
    check(lambda x, offsets: ts.segment_max_csr(x, offsets), x, offsets)
