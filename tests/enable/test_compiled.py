"""`enable` under torch.compile."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from isolation import isolated
from table import values
from torch._dynamo.utils import counters
from torch.testing import assert_close

import torch_inplace as ti
from benchmarks.allocations import allocations

pytestmark = pytest.mark.compiles_slowly

UNORDERED = re.compile(r"aten\.(\w*index_(put|add|copy|reduce)|scatter)")


def every_write(x, rows, v):
    index = rows[:, None].expand_as(v)
    return (
        x.index_add(0, rows, v),
        x.index_copy(0, rows, v),
        x.T.contiguous().T.scatter(0, index, v),
        x.scatter_add(0, index, v),
        x.scatter_reduce(0, index, v, "amax", include_self=False),
        x.index_reduce(0, rows, v, "prod"),
        x.put(rows, v[:, 0], accumulate=True),
        x.index_put((rows,), v, accumulate=True),
        x[rows] * v,
        x[:, rows % 2],
        x.gather(0, index) * v,
        torch.nn.functional.embedding(rows, x),
        torch.ops.aten._unsafe_masked_index(x, v > 0, [rows], 0),
    )


def step(function, x, rows, v):
    results = function(x, rows, v)
    return results, torch.autograd.grad([each.sum() for each in results], (x, v))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_inductor_is_left_no_write_and_a_users_pass_still_runs(dynamic, device):
    seen = []

    def users_pass(graph):
        seen.append([str(node.target) for node in graph.nodes])

    x, v = (values(shape).to(device).requires_grad_() for shape in [(5, 2), (30, 2)])
    rows = torch.randint(5, (30,), device=device)
    compiled = torch.compile(every_write, fullgraph=True, dynamic=dynamic)
    with (
        ti.enable(strict=True) as log,
        torch._inductor.config.patch(post_grad_custom_post_pass=users_pass),
    ):
        results, gradients = step(compiled, x, rows, v)
        # The other four are differentiated, and so are compiled as our own functions are.
        assert not log.passed_on and sum(log.taken.values()) == 9
        expected = step(every_write, x, rows, v)
    assert_same_trees(results, expected[0])
    assert_close(gradients, expected[1])
    assert len(seen) == 2
    kept = {name for graph in seen for name in graph if UNORDERED.match(name)}
    assert kept <= {"aten.scatter.value"}  # which needs no order


@pytest.mark.usefixtures("fresh_compiler")
def test_a_cache_is_still_written_in_place():
    def write(cache, layers, rows, v):
        before = cache[0].clone()
        cache[rows] = v
        cache.scatter_add_(0, rows[:, None].expand_as(v), v)
        layers[:, rows] = v[0]
        return before

    arguments = values((50_000, 2)), values((2, 50_000, 2)), torch.tensor([0, 7, 0]), values((3, 2))
    expected = [each.clone() for each in arguments]
    compiled = torch.compile(write, fullgraph=True)
    with ti.enable():
        assert_same_trees((compiled(*arguments), arguments), (write(*expected), expected))
        assert allocations(lambda: compiled(*arguments)).peak < 10_000


def read(x, rows):
    return x[rows]


@isolated
def test_code_compiled_in_one_state_is_never_used_in_the_other():
    use_a_cache_of_our_own = partial(
        setattr, torch.compiler.config, "cache_key_tag", uuid.uuid4().hex
    )
    use_a_cache_of_our_own()
    x, rows = torch.ones(3, requires_grad=True), torch.tensor([1, 1])
    compiled = torch.compile(read, fullgraph=True)

    def names_our_operator(result):
        with torch.autograd.profiler.profile() as profile:
            result.backward(torch.ones(2))
        return any("torch_inplace" in event.name for event in profile.function_events)

    # Before the first `enable`; then on another thread, with the backward pass left for later.
    assert not names_our_operator(compiled(x, rows))
    with ti.enable(), ThreadPoolExecutor(1, initializer=use_a_cache_of_our_own) as pool:
        pending = pool.submit(compiled, x, rows).result()
    assert names_our_operator(pending)
    for from_disk in (False, True):
        if from_disk:
            torch.compiler.reset()
        counters.clear()
        for _ in range(2):
            assert not names_our_operator(compiled(x, rows))
            with ti.enable():
                assert names_our_operator(compiled(x, rows))
        # The first `enable` made Dynamo forget the first graph, which so comes from the disk too.
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1 + from_disk


@pytest.mark.usefixtures("fresh_compiler")
def test_a_copy_of_a_tensor_that_overlaps_itself():
    def function(x, index, v):
        return (x * 2).expand(3, 4).scatter(1, index, v), (x * 3).unfold(0, 2, 1).scatter_add(
            1, index, v
        )

    arguments = values((4,)), torch.tensor([[0], [1], [0]]), values((3, 1))
    with ti.enable():
        assert_same_trees(torch.compile(function)(*arguments), function(*arguments))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("write", ["index_add_", "index_copy_", "scatter_add_", "scatter_", 2.0])
def test_a_view_may_follow_a_write_through_a_transpose(write):
    def function(x, index, v):
        if write == 2.0:
            x.t().scatter_(0, index, write)
        else:
            getattr(x.t(), write)(0, index, v)
        return x.view(-1) * 2

    x, v, index = values((3, 4)), values((2, 3)), torch.tensor([3, 1])
    index = index if "index" in str(write) else index[:, None].repeat(1, 3)
    written = x.clone()
    with ti.enable():
        result = torch.compile(function, backend="aot_eager", fullgraph=True)(written, index, v)
    assert_same_trees((result, written), (function(x, index, v), x))


def test_an_exported_write_through_a_transpose_stays_atens():
    class Write(torch.nn.Module):
        def forward(self, x, index, v):
            return (x * 2).t().index_add_(0, index, v)

    with ti.enable():
        program = torch.export.export(Write(), (values((3, 4)), torch.tensor([3]), values((1, 3))))
        code = program.run_decompositions({}).graph_module.code
    assert "index_add" in code and "torch_inplace" not in code
