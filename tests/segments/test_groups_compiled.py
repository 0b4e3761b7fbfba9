"""A Groups passes through torch.compile, torch.export and torch.fx as a few plain tensors."""

import io

import pytest
import torch
from compiling import assert_same_trees, static_and_dynamic
from compiling import fresh_compiler as fresh_compiler
from programs import GraphLayer, graph_inputs
from table import values
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_map

import torch_inplace as ti

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def training_step(layer, x, weights, sources):
    leaves = [tensor.clone().requires_grad_() for tensor in (x, weights)]
    results = layer(*leaves, sources)
    return results, torch.autograd.grad(sum(result.sum() for result in results), leaves)


@pytest.mark.parametrize(("dynamic", "backend"), [(False, "aot_eager"), (True, "inductor")])
def test_another_of_the_same_sizes_does_not_recompile(dynamic, backend):
    layer, counter = GraphLayer(), CompileCounterWithBackend(backend)
    compiled = torch.compile(layer, backend=counter, dynamic=dynamic, fullgraph=True)
    for index in ([3, 1, 3, 0, 1, 3, 1], [0, 0, 1, 1, 2, 3, 3], [-1, 2, 2, 9, 0, 0, 1]):
        layer.targets, inputs = ti.Groups(index, 4, mode="drop"), graph_inputs()
        actual, expected = training_step(compiled, *inputs), training_step(layer, *inputs)
        assert_same_trees(actual[0], expected[0])
        torch.testing.assert_close(actual[1], expected[1])
    assert counter.frame_count == 1


def test_one_dynamic_graph_serves_other_sizes():
    def function(x, targets, sources):
        means = ti.segment_reduce(x, targets, reduce="mean", source=sources)
        made = ti.Groups(sources.index, sources.size)
        return means, ti.alias_inplace_read(x, made), targets.counts * len(targets), made

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    for rows, size, count in [(4, 6, 9), (11, 3, 40)]:
        edges = [ti.Groups(torch.randint(n, (count,)), n) for n in (size, rows)]
        x = values((rows, 2))
        assert_same_trees(compiled(x, *edges), function(x, *edges))
    assert counter.frame_count == 1


def test_a_write_through_a_view_stays_in_place():
    def write(cache, groups, v):
        ti.alias_inplace_add(cache[1], groups, v)

    cache = torch.zeros(2, 3)
    compiled = torch.compile(write, fullgraph=True)
    _, (code,) = torch._inductor.utils.run_and_get_code(
        compiled, cache, ti.Groups([2, 2], 3), torch.ones(2)
    )
    assert cache.tolist() == [[0, 0, 0], [0, 0, 2]]
    assert "empty_strided_cpu((" not in code


@static_and_dynamic
def test_a_size_that_the_index_decides(dynamic):
    def step(function, index):
        x = torch.arange(3.0, requires_grad=True)
        results = function(x, torch.tensor(index))
        return results, torch.autograd.grad(sum(r.square().sum() for r in results), x)

    def function(x, index):
        return ti.segment_reduce(x, index, reduce="amax"), ti.segment_softmax(x, index)

    compiled = torch.compile(function, backend="aot_eager", dynamic=dynamic, fullgraph=True)
    for index in ([0, 0, 0], [4, 1, 4]):
        assert_same_trees(step(compiled, index), step(function, index))


@pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])
def test_export(strict):
    layer, inputs = GraphLayer(), graph_inputs()
    shapes = tree_map(lambda _: {0: torch.export.Dim.AUTO}, inputs, is_leaf=torch.is_tensor)
    shapes = (*shapes[:2], [{0: torch.export.Dim.AUTO}] * 3)
    program, file = (
        torch.export.export(layer, inputs, dynamic_shapes=shapes, strict=strict),
        io.BytesIO(),
    )
    torch.export.save(program, file)
    other = graph_inputs(rows=9)
    for form in (torch.export.load(io.BytesIO(file.getvalue())), program.run_decompositions()):
        assert_same_trees(form.module()(*other), layer(*other))


def test_fx():
    def function(x, offsets, index):
        bags, rows = ti.Groups.from_offsets(offsets), ti.Groups(index, x.shape[0])
        return ti.segment_reduce(x, bags, source=rows), ti.segment_softmax([1.0, 2.0, 4.0], rows)

    layer, inputs = GraphLayer(), graph_inputs()
    assert_same_trees(torch.fx.symbolic_trace(layer)(*inputs), layer(*inputs))
    inputs = values((3, 2)), torch.tensor([0, 1, 3]), torch.tensor([2, 0, 2])
    assert_same_trees(torch.fx.symbolic_trace(function)(*inputs), function(*inputs))
