"""Compiled functions give eager's values and gradients, and refuse what eager refuses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from compiling import assert_same_trees, each_backend, static_and_dynamic
from compiling import fresh_compiler as fresh_compiler
from table import IN_PLACE_OPS, OPS, values
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_inplace as ti

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]

COPYING_WRITES = ("inplace", "tensor_scatter")


def copied(arguments, requires_grad=False):
    def copy(tensor):
        return tensor.clone().requires_grad_(requires_grad and tensor.is_floating_point())

    return tree_map_only(torch.Tensor, copy, arguments)


def gradients(results, arguments):
    torch.manual_seed(0)
    results, inputs = (
        [leaf for leaf in tree_leaves(tree) if getattr(leaf, "requires_grad", False)]
        for tree in (results, arguments)
    )
    cotangents = [values(result.shape, result.dtype).to(result.device) for result in results]
    return torch.autograd.grad(results, inputs, cotangents, materialize_grads=True)


def assert_same_training_step(function, compiled, *arguments):
    ours, theirs = (copied(arguments, requires_grad=True) for _ in range(2))
    actual, expected = compiled(*ours), function(*theirs)
    assert_same_trees(actual, expected)
    # Inductor fuses and reorders the ATen arithmetic in a gradient's formula.
    torch.testing.assert_close(gradients(actual, ours), gradients(expected, theirs))


def all_in_one(cases):
    """One function that makes every call, since much of the compiler's time is per graph."""
    calls = [op.pure(sample) for op, sample in cases]

    def function(arguments):
        return [call(*args) for call, args in zip(calls, arguments, strict=True)]

    return function, [sample.args for _, sample in cases]


@pytest.mark.parametrize(
    ("dynamic", "backend"),
    [
        (False, "inductor"),
        (True, "aot_eager"),
        pytest.param(True, "inductor", marks=pytest.mark.long),
    ],
)
def test_values_and_gradients_of_every_function(dynamic, backend, device):
    function, arguments = all_in_one([(op, op.samples(device=device)[0]) for op in OPS])
    compiled = torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)
    assert_same_training_step(function, compiled, arguments)


@static_and_dynamic
@pytest.mark.long
def test_the_other_samples_trace(dynamic, device):
    # A copying write is traced as its in-place twin is, and Inductor treats all samples alike.
    ops = [op for op in OPS if op in IN_PLACE_OPS or not op.name.startswith(COPYING_WRITES)]
    function, arguments = all_in_one([(op, s) for op in ops for s in op.samples(device=device)[1:]])
    compiled = torch.compile(function, backend="aot_eager", dynamic=dynamic, fullgraph=True)
    assert_same_training_step(function, compiled, arguments)


def test_one_dynamic_graph_serves_other_shapes():
    def function(x, rows, v):
        coordinates, x = rows[:, None], ti.deep_copy(x)
        ti.alias_inplace_update(x, rows, v)
        ti.tensor_scatter_mul_(x, coordinates, v)
        ti.tensor_scatter_max_(x, coordinates, v)
        ti.alias_inplace_sub(x, len(x) - 1, ti.alias_inplace_read(x, 1))
        ti.select(x > 0, x, ti.scatter_nd(coordinates, v, x.shape), out=x)
        joined = ti.concat([ti.gather_nd(x, coordinates), x])
        zeros = ti.empty(v.shape, v.dtype, init=True), ti.empty_like(x, init=True)
        return ti.split(joined, [2, len(joined) - 2]), zeros

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    for length, count, width in [(4, 6, 3), (9, 40, 5), (7, 2, 7)]:
        x, v = values((length, width)), values((count, width))
        assert_same_training_step(function, compiled, x, torch.randint(length, (count,)), v)
    assert counter.frame_count == 1


@static_and_dynamic
def test_a_write_to_an_input_joins_its_history(dynamic):
    samples = [op.samples()[0] for op in IN_PLACE_OPS]

    def write(arguments):
        for op, sample, args in zip(IN_PLACE_OPS, samples, arguments, strict=True):
            op.function(*args, **sample.kwargs)

    def around(write):
        def step(leaves):
            arguments = tree_map_only(torch.Tensor, torch.clone, leaves)
            write(arguments)
            return [args[op.destination] for op, args in zip(IN_PLACE_OPS, arguments, strict=True)]

        return step

    compiled = torch.compile(write, backend="aot_eager", dynamic=dynamic, fullgraph=True)
    assert_same_training_step(around(write), around(compiled), [s.args for s in samples])


@each_backend
def test_a_destination_that_gains_its_history_inside(backend):
    def write(x, v):
        ti.alias_inplace_update(x[1], [2, 0, 2], v)

    def around(write):
        def step(v):
            x = torch.zeros(2, 3, 2)
            write(x, v)
            return x

        return step

    compiled = torch.compile(write, backend=backend, fullgraph=True)
    assert_same_training_step(around(write), around(compiled), values((3, 2)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_read_of_an_input_that_is_no_leaf(backend):
    def reads(x, y, rows):
        before = ti.alias_inplace_read(y, rows)
        ti.alias_inplace_add(y, rows, before)
        after = ti.alias_inplace_read(y, 1)
        return ti.alias_inplace_read(x, rows), ti.alias_inplace_read(x, 1), before, after

    def around(reads):
        def step(weight, rows):
            x, y = weight * 2, weight * 3
            return reads(x, y, rows), x, y, ti.alias_inplace_read(x, 2)

        return step

    compiled = torch.compile(reads, backend=backend, fullgraph=True)
    rows = torch.tensor([1, 3, 1])
    assert_same_training_step(around(reads), around(compiled), values((4, 2)), rows)


@static_and_dynamic
def test_a_clone_of_the_destination_is_read_as_it_was(dynamic):
    # Inductor removes the clone, so the kernel is handed the destination itself.
    def function(xs, permutation):
        rows, products, chosen = xs
        ti.alias_inplace_sub(rows[1:], None, rows[:-1].clone())
        ti.tensor_scatter_mul_(products, permutation[:, None], products.clone())
        ti.select(False, chosen, chosen.T.clone(), out=chosen)

    ours, permutation = [values((40, 40)) for _ in range(3)], torch.randperm(40)
    theirs = copied(ours)
    torch.compile(function, dynamic=dynamic, fullgraph=True)(ours, permutation)
    function(theirs, permutation)
    assert_same_trees(ours, theirs)


@static_and_dynamic
def test_copies_share_no_memory(dynamic):
    def function(x):
        whole = [ti.deep_copy(x), ti.deep_copy(x), ti.concat([x]), *ti.split(x, [len(x)])]
        unchanged = [
            ti.inplace_add(x, [], []),
            ti.select(True, x, x),
            ti.alias_inplace_read(x, None),
        ]
        parts = [*ti.split(x, [1, len(x) - 1]), *ti.split(x + 1, [1, len(x) - 1])]
        zeros = [ti.empty_like(x, True), ti.empty_like(x, True), ti.empty(x.shape, x.dtype, True)]
        return [x, *whole, *unchanged, *parts, *zeros]

    x = values((4, 3))
    results = torch.compile(function, dynamic=dynamic, fullgraph=True)(x)
    assert_same_trees(results, function(x))
    assert len({result.untyped_storage().data_ptr() for result in results}) == len(results)


FAILURES = {
    "row": (lambda x, i, v: ti.alias_inplace_update(x, i, v), "index 9"),
    "integer row of a view": (lambda x, i, v: ti.alias_inplace_add(x[1:], 3, v[0]), "index 3"),
    "coordinate": (lambda x, i, v: ti.tensor_scatter_max_(x[1:], i[:, None], v), "index 9"),
    "divisor": (lambda x, i, v: ti.tensor_scatter_div_(x, i[:, None], v, mode="wrap"), "zero"),
    "shape": (lambda x, i, v: ti.alias_inplace_add(x, None, v), "shape"),
    "dtype": (lambda x, i, v: ti.select(False, x, x.float(), out=x), "one dtype"),
    "number": (lambda x, i, v: ti.alias_inplace_add(x, 0, 1.5), "cannot hold 1.5"),
    "overlap": (lambda x, i, v: ti.alias_inplace_add(x[0].expand(2, 2), None, v), "overlap"),
}


@static_and_dynamic
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failing_call_writes_nothing(failure, dynamic):
    write, message = FAILURES[failure]
    x, rows, v = torch.full((4, 2), 5), torch.tensor([1, 9]), torch.tensor([[7, 7], [7, 0]])
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError), match=message):
        torch.compile(write, dynamic=dynamic, fullgraph=True)(x, rows, v)
    assert torch.equal(x, torch.full((4, 2), 5))


def test_a_graph_is_usable_after_a_failing_training_step():
    compiled = torch.compile(ti.alias_inplace_add, fullgraph=True)
    x, v = torch.zeros(3), torch.ones(2, requires_grad=True)
    with pytest.raises(IndexError, match="index 3"):
        compiled(x, torch.tensor([0, 3]), v)
    assert x.tolist() == [0, 0, 0]
    assert x.grad_fn is None
    assert compiled(x, torch.tensor([0, 0]), v).tolist() == [2, 0, 0]


def test_a_leaf_that_requires_grad_is_refused():
    leaf = torch.zeros(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        torch.compile(ti.alias_inplace_add, fullgraph=True)(leaf, 1, 2.0)
    assert not leaf.any()


@static_and_dynamic
@pytest.mark.parametrize("form", [torch.Tensor.tolist, torch.Tensor.numpy], ids=["list", "array"])
def test_lists_and_arrays_as_arguments(form, dynamic):
    names = "alias_inplace_add inplace_update alias_inplace_read tensor_scatter_mul_ scatter_nd"
    names += " tensor_scatter_min gather_nd select select_into_e deep_copy concat split"
    cases = []
    for op in (op for op in OPS if op.name in names.split()):
        sample = op.samples()[0]
        kept = 0 if op.function is ti.alias_inplace_read else op.destination
        args = [
            form(arg) if torch.is_tensor(arg) and at != kept else arg
            for at, arg in enumerate(sample.args)
        ]
        cases.append((op, replace(sample, args=args)))
    function, arguments = all_in_one(cases)
    compiled = torch.compile(function, backend="aot_eager", dynamic=dynamic, fullgraph=True)
    assert_same_trees(compiled(arguments), function(arguments))


@static_and_dynamic
@pytest.mark.long
def test_literals_and_numbers_that_change(dynamic):
    def function(x, counts, row, number):
        ti.alias_inplace_update(x, row, number)
        ti.alias_inplace_add(x, [row, 0], [[number, 1], [2, 0.1]])
        ti.alias_inplace_sub(x, range(2), np.array([[1, 2], [3, 4]]))
        ti.tensor_scatter_mul_(x, np.array([[1, 1]], dtype=np.int32), np.float64(0.3))
        ti.tensor_scatter_add_(x, [(row, 1), (0, counts[0] % 2)], [x[0, 0], 2])
        ti.tensor_scatter_min_(x, [], [])
        ti.alias_inplace_add(counts, row, row)
        filled = ti.gather_nd(x, [[row], [-1]], mode="drop", fill_value=number)
        return filled, ti.select(row > 1, x, number), ti.select([True, False], [1, 2], 0.5)

    compiled = torch.compile(function, dynamic=dynamic, fullgraph=True)
    ours = values((5, 2)), torch.zeros(5, dtype=torch.int16)
    theirs = copied(ours)
    for numbers in [(2, 0.1), (3, -2.7), (4, 1e39)]:
        assert_same_trees((compiled(*ours, *numbers), ours), (function(*theirs, *numbers), theirs))


def test_sizes_that_depend_on_data():
    def function(x, sizes):
        counts = ti.scatter_nd(sizes[:, None], 1.0, [sizes.max().item() + 1])
        return ti.split(x, sizes.tolist()), ti.split(x, sizes), counts

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for sizes in ([1, 4], [3, 2]):
        arguments = values((5, 2)), torch.tensor(sizes)
        assert_same_trees(compiled(*arguments), function(*arguments))


def test_host_indices_go_to_the_device_so_that_no_cuda_graph_freezes_them():
    def function(x, i):
        ti.alias_inplace_update(x, i, 1)
        ti.tensor_scatter_add_(x, [[0]], 1)
        return ti.alias_inplace_read(x, [1]), ti.gather_nd(x, i), ti.scatter_nd(i[None], x[0], [3])

    def backend(graph, _):
        calls = [node for node in graph.graph.nodes if "torch_inplace" in str(node.target)]
        tensors = [arg.meta["example_value"] for call in calls for arg in call.all_input_nodes]
        assert len(calls) == 5 and all(tensor.is_meta for tensor in tensors)
        return graph

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    compiled(torch.zeros(3, device="meta"), torch.tensor([2]))
