"""In-place calls work inside higher-order operators, and under torch.func.functionalize."""

import functools

import pytest
import torch
from compiling import assert_same_trees, each_backend
from compiling import fresh_compiler as fresh_compiler
from table import IN_PLACE_OPS, values
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import torch_inplace as ti
from benchmarks.allocations import allocations

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]

ROWS, MASK = torch.tensor([1, 0, 1]), torch.tensor([True, False, False])


def copied(tree):
    return tree_map_only(torch.Tensor, torch.clone, tree)


def write(x, v):
    """Each private write, on the whole of `x` and on a view."""
    ti.alias_inplace_add(x, ROWS, v)
    ti.select(MASK, x, v, out=x)
    ti.tensor_scatter_sub_(x[1], ROWS[:, None], v[0])
    row = x[2]
    ti.select(MASK, v[1], row, out=row)


def write_a_copy(x, v):
    y = ti.deep_copy(x)
    write(y, v)
    return y


# Each calls `step(x, v)` through an operator, or in plain Python.
def in_cond(step, x, v, plain):
    return step(x, v) if plain else torch.cond(MASK[0], step, lambda x, v: x + v, (x, v))


def in_while_loop(step, x, v, plain):
    if plain:
        return v + step(x, v) + step(x, v)
    start = torch.zeros((), dtype=torch.int64), v.clone()
    return torch.while_loop(lambda n, _: n < 2, lambda n, t: (n + 1, t + step(x, v)), start)[1]


@torch.compiler.nested_compile_region
def region(step, x, v):
    return step(x, v)


def in_region(step, x, v, plain):
    # Twice, since a region with one call is inlined.
    return step(x, v) + step(x, v) if plain else region(step, x, v) + region(step, x, v)


def in_checkpoint(step, x, v, plain):
    return step(x, v) if plain else checkpoint(step, x, v, use_reentrant=False)


def in_scan(step, x, v, plain):
    if plain:
        return v + step(x, v)
    return scan(lambda t, row: (t + step(x, row), row.clone()), v.clone(), v[None])[0]


def in_map(step, x, v, plain):
    return step(x, v) if plain else map_rows(lambda row: step(x, row), v[None])[0]


def writes_to_inputs(operator):
    def function(operand, closed_over, v, plain=False):
        def step(x, v):
            write(x, v)
            write(closed_over, x)
            return write_a_copy(closed_over, v)

        return operator(step, operand, v, plain)

    return function


def needs_written_inputs(operator):
    """Older versions of torch let none of them write an input, even with ATen's operators."""
    return pytest.param(
        operator, marks=pytest.mark.skipif(torch.__version__ < "2.13", reason="torch refuses it")
    )


each_operator_that_may_write_inputs = pytest.mark.parametrize(
    "operator", [*map(needs_written_inputs, (in_cond, in_while_loop)), in_region]
)


def new_inputs():
    # The first lies at an offset in its storage.
    return values((5, 3))[2:], values((3, 3)), values((3, 3))


def assert_same_as_plain(traced, function):
    ours = new_inputs()
    theirs = copied(ours)
    assert_same_trees((traced(*ours), ours), (function(*theirs, plain=True), theirs))


@each_backend
@each_operator_that_may_write_inputs
@torch.no_grad()
def test_operands_closed_over_tensors_and_new_ones(operator, backend):
    function = writes_to_inputs(operator)
    assert_same_as_plain(torch.compile(function, backend=backend, fullgraph=True), function)


@pytest.mark.long
@each_operator_that_may_write_inputs
@torch.no_grad()
def test_with_dynamic_shapes_and_exported(operator):
    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    function = writes_to_inputs(operator)
    assert_same_as_plain(torch.compile(function, dynamic=True, fullgraph=True), function)
    assert_same_as_plain(torch.export.export(Module(), new_inputs()).module(), function)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    "operator",
    [
        in_cond,
        in_region,
        in_checkpoint,
        *(pytest.param(each, marks=pytest.mark.long) for each in (in_while_loop, in_scan, in_map)),
    ],
)
def test_gradients_through_a_tensor_made_inside(operator, backend):
    def function(x, v, plain=False):
        return operator(write_a_copy, x, v, plain)

    inputs, weights = [values((3, 3)).requires_grad_() for _ in range(2)], values((3, 3))
    actual = torch.compile(function, backend=backend, fullgraph=True)(*inputs)
    expected = function(*inputs, plain=True)
    assert_same_trees(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, weights) for y in (actual, expected))
    )


@pytest.mark.parametrize("operator", [needs_written_inputs(in_cond), in_region])
@torch.no_grad()
def test_an_operand_is_not_copied(operator):
    def step(x, v):
        ti.alias_inplace_add(x, ROWS, v)
        return ti.alias_inplace_read(x, ROWS)

    def function(x, v):
        if operator is in_cond:
            return torch.cond(MASK[0], step, lambda x, v: ti.deep_copy(v), (x, v))
        return region(step, x, v), region(step, x, v)

    x, v, compiled = values((4096, 3)), values((3, 3)), torch.compile(function, fullgraph=True)
    theirs = x.clone()
    for _ in range(1 if operator is in_cond else 2):
        step(theirs, v)
    compiled(x, v)
    assert_same_trees(x, theirs)
    assert allocations(lambda: compiled(x, v)).total < x.nbytes / 10


@torch.no_grad()
def test_a_clone_that_a_region_returns_stays_apart_from_its_operand():
    def step(x, rows):
        ti.alias_inplace_add(x, rows, x)
        return x.clone()

    # That the function returns a view of its first input is no leave for the region to do so.
    def function(x, rows):
        return x[1], region(step, x, rows), region(step, x, rows)

    x = values((3, 3))
    theirs = x.clone()
    clones = torch.compile(function, fullgraph=True)(x, ROWS)[1:]
    assert_same_trees(clones, [step(theirs, ROWS), step(theirs, ROWS)])
    assert not any(clone.is_set_to(x) for clone in clones)


def test_functionalize_takes_every_in_place_function():
    for op in IN_PLACE_OPS:
        for sample in op.samples():
            call, arguments = functools.partial(op.function, **sample.kwargs), copied(sample.args)
            op.assert_matches(torch.func.functionalize(call)(*arguments), op.expected(sample))
            op.assert_matches(arguments[op.destination], op.expected(sample))


def test_functionalize_leaves_no_write_and_works_under_other_transforms():
    x, v = values((2, 3, 3)), values((3, 3))
    functional = torch.func.functionalize(write_a_copy)
    targets = [node.target for node in make_fx(functional)(x[0], v).graph.nodes]
    assert not any(target._schema.is_mutable for target in targets if not isinstance(target, str))
    for transform in (
        torch.func.jacrev,
        lambda f: lambda x, v: torch.vmap(f, (0, None))(x[None], v),
    ):
        assert_same_trees(transform(functional)(x[0], v), transform(write_a_copy)(x[0], v))


def test_functionalize_keeps_the_refusals():
    outside, v = torch.zeros(3), torch.ones(3)
    for function, message in [
        (lambda v: ti.alias_inplace_add(outside, ROWS, v), "pass the destination as an argument"),
        (lambda v: ti.alias_inplace_add(v[:1].expand(3), ROWS, 1), "overlap"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            torch.func.functionalize(function)(v)
    assert (outside.tolist(), v.tolist()) == ([0, 0, 0], [1, 1, 1])
