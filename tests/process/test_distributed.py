"""DTensor, DDP and FSDP2, in real processes joined by gloo on loopback."""

import copy
import functools
import itertools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import LOOPBACK, TIMEOUT, World, on_every_rank
from reference import assert_same_bits
from table import (
    ALL_DTYPES,
    IN_PLACE_OPS,
    INTEGERS,
    REDUCTIONS,
    SEGMENT_OPS,
    SPELLED_OPS,
    WRITE_AND_READ_OPS,
    as_tuple,
    values,
)
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import TorchDispatchMode

import torch_inplace as ti
import torch_inplace.torch_scatter as ts
from torch_inplace import functional as F


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    # Only the ranks import the rules, so that other test files run without them.
    ranks = World(4, tmp_path_factory.mktemp, ["torch_inplace.distributed"])
    yield ranks
    ranks.stop()


@functools.cache
def mesh_of(axes):
    """Made of groups of our own, since those that a mesh makes wait for half an hour."""
    if axes == 1:
        return DeviceMesh.from_group(dist.group.WORLD, "cpu")
    grid = torch.arange(4).view(2, 2)
    groups = [dist.new_subgroups_by_enumeration(g.tolist(), TIMEOUT)[0] for g in (grid.T, grid)]
    return DeviceMesh.from_group(groups, "cpu", grid, mesh_dim_names=("outer", "inner"))


# On four ranks, 4 rows are cut evenly, 10 unevenly, and 3 leave a rank with none.
ROWS, COLUMNS, REPLICATED = [Shard(0)], [Shard(1)], [Replicate()]
LAYOUTS = {
    "rows": ROWS,
    "columns": COLUMNS,
    "replicated": REPLICATED,
    "blocks": [Shard(0), Shard(1)],
    "rows of rows": [Shard(0), Shard(0)],
}


def spread(tensor, placements):
    """A DTensor of a copy, replicated in place of being cut along an axis that it lacks."""
    fitted = [Replicate() if p.is_shard() and p.dim >= tensor.dim() else p for p in placements]
    mesh = mesh_of(len(placements))
    return distribute_tensor(tensor.detach().clone(), mesh, fitted, src_data_rank=None)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_holds(actual, expected):
    """Compares bits with no communication, which leaves each rank to check its own."""
    assert actual.shape == expected.shape
    assert_same_bits(actual.to_local(), spread(expected, actual.placements).to_local())


def spread_sample(op, sample, layout, others):
    """The sample's arguments: the table has `layout`, and the rest stay plain or have `others`."""
    table = op.destination or (1 if op.name in ("scatter_nd", "select") else 0)

    def convert(at, argument):
        if not isinstance(argument, Tensor):
            return argument
        if at == table:
            return spread(argument, layout)
        return argument.clone() if others is None else spread(argument, [others] * len(layout))

    return [convert(at, argument) for at, argument in enumerate(sample.args)]


def calls(ops, layout, dtype=torch.float32):
    """Every sample. The other arguments take turns to be plain, replicated and sharded."""
    forms = itertools.cycle([None, Replicate(), Shard(0), Shard(1)])
    for op in ops:
        for sample in op.samples(dtype):
            yield op, sample, spread_sample(op, sample, LAYOUTS[layout], next(forms))


@on_every_rank(*LAYOUTS)
def test_every_function_gives_the_loops_bits(layout):
    for op, sample, args in calls(WRITE_AND_READ_OPS, layout):
        results = as_tuple(op.function(*args, **sample.kwargs))
        for result, expected in zip(results, as_tuple(op.expected(sample)), strict=True):
            assert_holds(result, expected)
        if op.destination is not None:
            assert results[0] is args[op.destination]
        elif not op.name.startswith("select") and isinstance(args[0], DTensor):
            assert_holds(args[0], sample.args[0])


@on_every_rank(*LAYOUTS)
def test_a_write_keeps_placement_and_memory_and_sends_nothing(layout):
    for op, others in zip(IN_PLACE_OPS, itertools.cycle([None, Replicate()])):
        for sample in op.samples()[:3]:
            args = spread_sample(op, sample, LAYOUTS[layout], others)
            table = args[op.destination]
            placements, shard, version = table.placements, table.to_local(), table._version
            with Traffic() as traffic:
                op.function(*args, **sample.kwargs)
            assert traffic.elements == []
            assert table.placements == placements
            assert table._version == version + 1
            assert_same_bits(shard, spread(op.expected(sample), placements).to_local())


class Traffic(TorchDispatchMode):
    """Records the size of each tensor that this rank hands to a collective, and its largest."""

    def __init__(self):
        super().__init__()
        self.elements, self.largest = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in function.namespace and function.__name__.startswith(COLLECTIVES):
            self.elements.append(as_tuple(args[0])[0].numel())
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor) and not function.is_view and not result.is_meta:
            self.largest = max(self.largest, result.numel())
        return result


COLLECTIVES = ("all", "broadcast", "gather", "reduce", "scatter", "send")


@on_every_rank()
def test_only_entries_travel_and_nothing_the_size_of_a_shard_is_made():
    table, rows, updates = values((4000, 2)), torch.randint(4000, (8,)), values((8, 2))
    x, i, v = spread(table, ROWS), spread(rows, ROWS), spread(updates, ROWS)
    with CommDebugMode() as counter:
        ti.alias_inplace_add(x, rows, updates)
    assert counter.get_total_counts() == 0
    with Traffic() as traffic:
        ti.alias_inplace_add(x, i, v)
        read = ti.alias_inplace_read(x, i)
    # Its share of the indices and of the updates; of the indices again; the bytes of the rows read.
    assert traffic.elements == [2, 4, 2, 64]
    assert traffic.largest <= 64
    assert read.placements == (Shard(0),)
    expected = ti.inplace_add(ti.inplace_add(table, rows, updates), rows, updates)
    assert_holds(x, expected)
    assert_holds(read, expected[rows])


@on_every_rank("raise", "drop", "wrap")
def test_many_repeats_on_uneven_shards_in_every_dtype(mode):
    low, high = (-10, 10) if mode == "raise" else (-25, 25)
    for dtype in ALL_DTYPES:
        table, rows = values((10, 3), dtype), torch.randint(low, high, (200,))
        x, updates = spread(table, ROWS), values((200, 3), dtype)
        write = ti.alias_inplace_add if dtype in REDUCTIONS["add"] else ti.alias_inplace_update
        assert_holds(write(x, rows, updates, mode=mode), write(table, rows, updates, mode=mode))
        read = functools.partial(ti.alias_inplace_read, i=rows, mode=mode)
        assert_holds(read(x), read(table))


@on_every_rank()
def test_extreme_indices_of_every_dtype():
    table = values((301, 1))
    x = spread(table, ROWS)
    for dtype, mode in itertools.product(INTEGERS, ["drop", "wrap"]):
        rows = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max, 100], dtype=dtype)
        assert_holds(
            ti.inplace_add(x, rows, 1, mode=mode), ti.inplace_add(table, rows, 1, mode=mode)
        )


@on_every_rank()
def test_a_read_keeps_negative_zero_and_the_bits_of_nan():
    table = torch.tensor([-(2**31), 0x7F800001, -1], dtype=torch.int32).view(torch.float32)
    read = functools.partial(ti.gather_nd, indices=[[2], [0], [3], [1]], mode="drop")
    for fill in (0, -0.0, 1e300):
        assert_holds(read(spread(table, ROWS), fill_value=fill), read(table, fill_value=fill))


@on_every_rank()
def test_updates_that_are_the_table_itself():
    table, order = values((10, 3)), torch.randperm(10)
    for layout in (ROWS, COLUMNS):
        x = spread(table, layout)
        assert_holds(ti.alias_inplace_update(x, order, x), table[order.argsort()])


@on_every_rank()
def test_views_and_inference_mode():
    table, updates = values((2, 10, 3)), values((2, 3))
    expected = ti.tensor_scatter_add(table, [[1, 9], [1, 0]], updates)
    x = spread(table, COLUMNS)
    ti.alias_inplace_add(x[1], [9, 0], updates)
    assert_holds(x, expected)
    with torch.inference_mode():
        x = spread(table, COLUMNS)
        assert_holds(ti.tensor_scatter_add_(x, [[1, 9], [1, 0]], updates), expected)
        for op, sample, args in calls(WRITE_AND_READ_OPS, "rows"):
            results = as_tuple(op.function(*args, **sample.kwargs))
            op.assert_matches([whole(result) for result in results], op.expected(sample))
        with torch.autocast("cpu"):
            halves = updates.bfloat16()
            expected = ti.inplace_add(expected, 3, halves, dim=1)
            assert_holds(ti.inplace_add(x, 3, halves, dim=1), expected)


@on_every_rank()
def test_fresh_tensors_out_and_pending_sums():
    table, mask = values((10, 3)), values((10,), torch.bool)
    x, out = spread(table, ROWS), spread(table, COLUMNS)
    assert_holds(ti.empty_like(x, init=True), torch.zeros(10, 3))
    assert_holds(ti.select(mask, 7, x, out=out), ti.select(mask, 7, table))
    assert_holds(ti.select(spread(mask, ROWS), table, 7), ti.select(mask, table, 7))
    fours = DTensor.from_local(torch.ones(10, 3), mesh_of(1), [Partial()])
    assert_holds(
        ti.tensor_scatter_mul(x, [[1]] * 10, fours), ti.tensor_scatter_mul(table, [[1]] * 10, 4)
    )
    assert_holds(ti.inplace_add(fours, 9, 1), ti.inplace_add(torch.full((10, 3), 4.0), 9, 1))


@on_every_rank()
def test_a_rank_outside_the_mesh_does_nothing():
    table = values((10, 3))
    x = distribute_tensor(table.clone(), DeviceMesh("cpu", [3, 1, 2]), ROWS, src_data_rank=None)
    copied = ti.deep_copy(ti.alias_inplace_add(x, [0, 5, 9], 1))
    parts = ti.inplace_add(table, [0, 5, 9], 1).chunk(3)
    expected = [torch.empty(0), parts[1], parts[2], parts[0]][dist.get_rank()]
    assert_same_bits(copied.to_local(), expected)


@on_every_rank("rows", "columns", "blocks")
def test_gradients_match_one_process(layout):
    # Each in-place function is recorded as its copying twin, which one of them stands for.
    twins = [
        op for op in IN_PLACE_OPS if op.name.startswith("tensor_") or op.name[-3:] in ("add", "sub")
    ]
    for op, sample, args in calls(
        [op for op in WRITE_AND_READ_OPS if op not in twins], layout, torch.float64
    ):
        gradients = []
        for arguments in (args, sample.args):
            leaves = [
                a.requires_grad_()
                for a in arguments
                if isinstance(a, Tensor) and a.is_floating_point()
            ]
            results = as_tuple(op.pure(sample)(*arguments))
            loss = sum(whole(result).sin().sum() for result in results)
            gradients.append(torch.autograd.grad(loss, leaves))
            assert [type(each) for each in gradients[-1]] == [type(leaf) for leaf in leaves]
        torch.testing.assert_close([whole(each) for each in gradients[0]], gradients[1])


# Each reduces an axis of a table that is sharded by rows, which leaves a partial result.
PARTIAL_RESULTS = {
    "sum": lambda table, _: table.sum(0),
    "mean": lambda table, _: table.mean(0),
    "amax": lambda table, _: table.amax(0),
    "norm": lambda table, _: table.norm(dim=0),
    "embedding": lambda table, rows: nn.functional.embedding(rows, table.flatten(1)),
}
USES_OF_A_PARTIAL_RESULT = [
    lambda x, p: ti.inplace_add(x, [3, 0, 3, 1], p),
    lambda x, p: ti.alias_inplace_update(x * 2, [3, 0, 3, 1], p),
    lambda x, p: ti.tensor_scatter_mul(x, [[3], [0], [3], [1]], p),
    lambda x, p: ti.inplace_sub(p, [3, 0, 3, 1], x),
    lambda x, p: ti.inplace_add(p, [3, 0, 3, 1], p),
    lambda x, p: ti.scatter_nd([[3], [0], [3], [1]], p, [5, 4]),
    lambda x, p: ti.gather_nd(p, [[3], [0], [3]]),
    lambda x, p: ti.select([True, False, False, True], x, p),
    lambda x, p: ti.select([True, False, False, True], y := x * 2, p, out=y),
    lambda x, p: ti.concat([x, p, p]),
    lambda x, p: ti.concat(ti.split(p, [1, 3])[::-1]),
    lambda x, p: ti.deep_copy(p),
]


@on_every_rank(*PARTIAL_RESULTS)
def test_gradients_through_a_partial_result_match_one_process(kind):
    shape = (8, 4) if kind == "embedding" else (8, 4, 4)
    x, table = values((4, 4), torch.float64), torch.randn(shape, dtype=torch.float64)
    rows = torch.tensor([7, 0, 2, 7])

    def step(use, x, table, rows):
        partial = PARTIAL_RESULTS[kind](table.requires_grad_(), rows)
        assert not isinstance(partial, DTensor) or partial.placements[0].is_partial()
        result = whole(use(x.requires_grad_(), partial))
        gradients = torch.autograd.grad(result.sin().sum(), (x, table), allow_unused=True)
        return result, [whole(each) for each in gradients if each is not None]

    for use, layout in itertools.product(USES_OF_A_PARTIAL_RESULT, [ROWS, [Shard(1), Shard(0)]]):
        rest = [Replicate()] * (len(layout) - 1)
        given = spread(x, layout), spread(table, ROWS + rest), spread(rows, REPLICATED + rest)
        torch.testing.assert_close(step(use, *given), step(use, x, table, rows))


@on_every_rank()
def test_the_gradient_of_a_lookup_is_sharded_and_summed_in_order():
    table, rows, weights = (
        values((10, 3)).requires_grad_(),
        torch.randint(10, (99,)),
        values((99, 3)),
    )
    x = nn.Parameter(spread(table, ROWS))
    ti.alias_inplace_read(x, spread(rows, ROWS)).backward(spread(weights, ROWS))
    ti.alias_inplace_read(table, rows).backward(weights)
    assert x.grad.placements == x.placements
    assert_holds(x.grad, table.grad)


@on_every_rank()
def test_backward_keeps_the_arguments_as_they_were():
    x = spread(torch.ones(4), COLUMNS).requires_grad_()
    rows, mask = spread(torch.tensor([[1]]), REPLICATED), spread(torch.arange(4) < 2, REPLICATED)
    factors = spread(torch.tensor([3.0]), REPLICATED)
    result = ti.select(mask, ti.tensor_scatter_mul(x, rows, factors), 0)
    for argument in (rows, mask, factors):
        argument.zero_()
    result.sum().backward()
    assert whole(x.grad).tolist() == [1, 3, 0, 0]


def assert_refused_as_in_one_process(function, table, *args, **kwargs):
    with pytest.raises((IndexError, TypeError, ValueError)) as expected:
        function(table, *args, **kwargs)
    for layout, others in itertools.product(LAYOUTS.values(), [None, Shard(0), Shard(1)]):
        x = spread(table, layout)
        given = [spread(a, [others] * len(layout)) if others else a for a in args]
        version = x._version
        with pytest.raises(expected.type, match=re.escape(str(expected.value))):
            function(x, *given, **kwargs)
        assert x._version == version
        assert_holds(x, table)
    assert_same_bits(x.full_tensor(), table)  # The ranks are still in step.


@on_every_rank()
def test_bad_arguments_raise_on_every_rank_with_nothing_written():
    refused, table, tensor = assert_refused_as_in_one_process, values((3, 5)), torch.tensor
    refused(ti.alias_inplace_update, table, tensor([0, 1, 2, 3]), values((4, 5)))
    refused(ti.alias_inplace_add, table, tensor([0, 4, -6]), values((3, 3)), dim=1)
    refused(lambda x: ti.alias_inplace_sub(x, -4, 1), table)
    refused(ti.alias_inplace_read, table, tensor([0, 3]))
    refused(ti.tensor_scatter_max_, table, tensor([[2, 4], [0, 5]]), values((2,)))
    refused(ti.tensor_scatter_add_, table, tensor([[0], [-1]]), values((2, 5)))
    refused(ti.gather_nd, table, tensor([[0], [1], [5]]), batch_dims=1)
    refused(ti.alias_inplace_update, table[:0], tensor([0]), values((1, 5)), mode="wrap")
    refused(ti.alias_inplace_update, table, tensor([0]), values((1, 6)))
    refused(ti.alias_inplace_update, table, tensor([0.0]), values((1, 5)))


@on_every_rank()
def test_a_zero_divisor_raises_on_every_rank_unless_it_is_dropped():
    table, divisors = values((10, 5), torch.int32), values((3, 5), torch.int32)
    divisors[2, 4] = 0
    for mode in ("raise", "drop"):
        rows = torch.tensor([[0], [4], [9]])
        assert_refused_as_in_one_process(ti.tensor_scatter_div_, table, rows, divisors, mode=mode)
    expected = ti.tensor_scatter_div(table, [[0], [9], [10]], divisors, mode="drop")
    for layout in LAYOUTS.values():
        x = spread(table, layout)
        assert_holds(ti.tensor_scatter_div_(x, [[0], [9], [10]], divisors, mode="drop"), expected)


@on_every_rank()
def test_what_has_no_rule_is_refused_with_the_reason():
    table, mesh = values((8, 3)), mesh_of(1)
    x, leaf = spread(table, ROWS), spread(table, ROWS).requires_grad_()
    row, shard = spread(table[0], REPLICATED), table[:2].clone()
    for error, message, destination, updates in [
        (TypeError, "plain tensor cannot be written", table, row),
        (RuntimeError, "leaf Variable", leaf, row),
        (RuntimeError, "one device mesh", x, spread(table[0], LAYOUTS["blocks"])),
        (RuntimeError, "never reach the base", x[5], 1),
        (RuntimeError, "overlap itself", row.expand(4, 3), 1),
        (RuntimeError, "redistribute it", DTensor.from_local(shard, mesh, [Partial()]), 1),
        (
            NotImplementedError,
            "no rule for the placement",
            DTensor.from_local(shard, mesh, [_StridedShard(0, split_factor=2)]),
            1,
        ),
        (
            ValueError,
            "as torch.chunk does",
            DTensor.from_local(shard, mesh, ROWS, shape=(4, 3), stride=(3, 1)),
            1,
        ),
    ]:
        with pytest.raises(error, match=message):
            ti.alias_inplace_add(destination, 0, updates)
    with pytest.raises(NotImplementedError, match="create_graph"):
        torch.autograd.grad(ti.alias_inplace_read(leaf, 0).sum(), leaf, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ti.alias_inplace_add(x, 0, forward_ad.make_dual(torch.ones(3), torch.ones(3)))
    assert_holds(x, table)
    assert_holds(leaf, table)
    assert_same_bits(shard, table[:2])


@on_every_rank()
def test_groups_of_a_dtensor_are_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"torch_inplace\.Groups does not take"):
        ti.Groups(spread(torch.tensor([1, 0]), REPLICATED), 2)


def assert_as_on_one_process(function, plain, sharded):
    """The result's bits, and the gradient of each floating argument."""
    results, gradients = [], []
    for arguments in (plain, sharded):
        leaves = [
            a.requires_grad_() for a in arguments if torch.is_tensor(a) and a.is_floating_point()
        ]
        results.append(
            whole(function(*(a.clone() if torch.is_tensor(a) else a for a in arguments)))
        )
        if results[-1].requires_grad:
            loss = (results[-1] * torch.arange(results[-1].numel()).view(results[-1].shape)).sum()
            found = torch.autograd.grad(loss, leaves, materialize_grads=True)
            gradients.append([whole(each) for each in found])
    assert_same_bits(*results, any_nan=True)
    if gradients:
        torch.testing.assert_close(*gradients, equal_nan=True)


@on_every_rank("rows", "columns", "blocks")
def test_segment_functions_and_pytorchs_spellings(layout):
    for op, sample, args in calls(SEGMENT_OPS + SPELLED_OPS, layout):
        plain = [a.clone() if torch.is_tensor(a) else a for a in sample.args]
        assert_as_on_one_process(functools.partial(op.function, **sample.kwargs), plain, args)


@on_every_rank("rows", "columns", "blocks")
def test_bags_and_torch_scatter(layout):
    table, rows, offsets = values((10, 6)), torch.randint(10, (10,)), torch.tensor([0, 3, 3, 7])
    short = torch.randint(10, (4, 4))
    functions = [
        lambda x, w: F.embedding_bag(rows, x, offsets, mode="sum", per_sample_weights=w),
        lambda x, w: F.embedding_bag(rows, x, offsets, mode="max", padding_idx=2),
        lambda x, w: F.embedding_bag(
            spread(rows, ROWS * len(x.placements)) if isinstance(x, DTensor) else rows, x, offsets
        ),
        lambda x, w: F.gather(x, 0, short),
        lambda x, w: F.scatter_add(x, 0, short, x * 2),
        lambda x, w: ts.scatter_max(x, rows, 0)[0],
        lambda x, w: ts.scatter_logsumexp(x, rows, 0),
        lambda x, w: ts.scatter_mean(x, (rows[:, None] + torch.arange(6)) % 10, 0),
        lambda x, w: ts.segment_csr(x, offsets, reduce="mean"),
    ]
    for function in functions:
        weights = values((10,))
        sharded = [spread(table, LAYOUTS[layout]), weights.clone()]
        assert_as_on_one_process(function, [table.clone(), weights], sharded)


@on_every_rank()
def test_with_sharded_features_at_most_a_verdict_on_the_index_travels():
    table, rows, index = values((10, 8)), torch.randint(10, (10,)), torch.randint(10, (10, 8))
    x = spread(table, COLUMNS).requires_grad_()
    with Traffic() as traffic:
        F.embedding_bag(rows, x, [0, 4], mode="max"), ts.scatter_max(x, rows, 0)
        F.scatter_add(x, 0, spread(index, COLUMNS), x)
    assert traffic.elements == [1]
    index[3, 7] = 10
    with pytest.raises(IndexError, match=r"index 10 at position \[3, 7\] .* size 10$"):
        F.gather(x, 0, spread(index, COLUMNS))
    with pytest.raises(IndexError, match=r"^index 10 at position 0 .* size 10$"):
        F.embedding_bag([10], x, [0])
    with pytest.raises(NotImplementedError, match="max_norm, scale_grad_by_freq and sparse"):
        F.embedding_bag(rows, x, [0], scale_grad_by_freq=True)


@on_every_rank()
def test_what_travels_for_a_weighted_sum():
    table, index = values((1000, 8)), torch.randint(5, (40,))
    source, weights = torch.randint(3, (40,)) * 400, values((40,)).requires_grad_()
    for layout, forward, backward in [(COLUMNS, [], [40]), (ROWS, [3 * table[0].nbytes], [])]:
        x = spread(table, layout).requires_grad_()
        with Traffic() as first:
            result = ti.segment_reduce(x, index, 5, source=source, weights=weights)
        with Traffic() as second:
            result.backward(result.detach())
        assert (first.elements, second.elements, x.grad.placements) == (
            forward,
            backward,
            tuple(layout),
        )
        with pytest.raises(IndexError, match="source index 1000 at position 0"):
            ti.segment_reduce(x, index, 5, source=source * 0 + 1000)


@on_every_rank(*LAYOUTS)
def test_a_groups_stands_for_rows(layout):
    table, rows, updates = values((10, 3)), torch.randint(-1, 10, (40,)), values((40, 3))
    groups, x = ti.Groups(rows, 10, mode="drop"), spread(table, LAYOUTS[layout])
    assert_holds(ti.alias_inplace_read(x, groups), ti.alias_inplace_read(table, rows, mode="drop"))
    ti.alias_inplace_add(x, groups, updates)
    assert_holds(x, ti.inplace_add(table, rows, updates, mode="drop"))


@on_every_rank()
def test_the_compiler_leaves_dtensors_out_of_its_graphs_and_takes_plain_tensors():
    def step(x, rows, updates):
        return ti.alias_inplace_add(x, rows, updates * 2)

    def record(graph, _):
        traced.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    table, rows, updates, traced = values((10, 3)), torch.tensor([9, 0, 4]), values((3, 3)), []
    x, expected = spread(table, ROWS), step(table.clone(), rows, updates)
    with pytest.raises(Exception, match="runs eagerly on DTensors"):
        torch.compile(step, backend=record, fullgraph=True)(x, rows, updates)
    assert_holds(torch.compile(step, backend=record)(x, rows, updates), expected)
    assert any("mul" in target for target in traced)
    assert not any("torch_inplace" in target for target in traced)
    torch.compile(step, backend="aot_eager", fullgraph=True)(table, rows, updates)
    assert_same_bits(table, expected)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Parameter(torch.randn(10, 4)), nn.Linear(4, 4)

    def forward(self, tokens):
        # Under FSDP2 no in-place operator may write a view that a sharded module returned.
        states = self.mix(ti.gather_nd(self.table, tokens[..., None])).clone()
        ti.alias_inplace_add(
            states, [2, 0, 2], ti.alias_inplace_read(self.table, [0, 1, 1]).expand_as(states), dim=1
        )
        ti.alias_inplace_update(states, 1, ti.alias_inplace_read(states, 2, dim=1).tanh(), dim=1)
        return ti.select(tokens[:, 0] > 2, states, 0).square().mean()


def train(model, batches):
    for tokens in batches:
        model.zero_grad()
        model(tokens).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.3 * parameter.grad
    return [whole(parameter) for parameter in model.parameters()]


@on_every_rank("DDP", "FSDP2")
def test_data_parallel_training_matches_one_process(kind):
    model, batches = Model().double(), torch.randint(10, (4, 8, 3))
    start, expected = model.table.detach().clone(), train(copy.deepcopy(model), batches)
    if kind == "DDP":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        fully_shard(model.mix, mesh=mesh_of(1))
        fully_shard(model, mesh=mesh_of(1))
    trained = train(model, batches.chunk(4, 1)[dist.get_rank()])
    torch.testing.assert_close(trained, expected, rtol=1e-12, atol=1e-12)
    assert (trained[0] - start).abs().max() > 0.01


def refuse_every_function():
    for op, sample, args in calls(WRITE_AND_READ_OPS, "rows"):
        with pytest.raises(RuntimeError, match="torch_inplace"):
            op.function(*args, **sample.kwargs)


def test_without_the_import_a_dtensor_is_refused(tmp_path_factory):
    alone = World(1, tmp_path_factory.mktemp, [])
    alone.run(refuse_every_function)
    alone.stop()


def test_sharded_embedding_example():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += [root / "examples" / "sharded_embedding.py", "--small"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for contestant in ("torch_inplace", "stock PyTorch"):
        assert re.search(rf"^{contestant}: [\d.]+ ms", done.stdout, re.MULTILINE), done.stdout
    assert "The tables agree" in done.stdout
