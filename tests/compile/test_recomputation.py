"""The compiler may work a value out twice and round it differently. No gradient depends on that."""

import pytest
import torch
from compiling import assert_same_trees, fresh_compiler  # noqa: F401
from table import values
from torch.utils.checkpoint import checkpoint

import torch_inplace as ti

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]
ROWS = torch.tensor([[0], [1], [0], [0], [1], [0]])


def gradients(function, cases):
    """Each case is a destination and updates. Powers of two keep the stock steps exact."""
    leaves = [[tensor.clone().requires_grad_() for tensor in case] for case in cases]
    results = function(leaves)
    torch.autograd.backward(results, [torch.ones_like(result) for result in results])
    return results, [[leaf.grad for leaf in case] for case in leaves]


def computed(tensor):
    """Needs rounding, which makes some values tie, and has a derivative of exactly 1."""
    return tensor + 5


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.half, marks=pytest.mark.long)]
)
@pytest.mark.parametrize("checkpointed", [False, pytest.param(True, marks=pytest.mark.long)])
def test_gradients_use_the_values_that_were_written(checkpointed, dtype):
    # Min and max take another path when the updates outnumber the destination's elements.
    calls = [(ti.tensor_scatter_min, 2), (ti.tensor_scatter_max, 9), (ti.tensor_scatter_max_, 2)]
    calls += [(ti.tensor_scatter_mul, 2), (ti.tensor_scatter_div, 2)]

    def writes(cases):
        pairs = zip(calls, cases, strict=True)
        return [write(computed(x), ROWS, computed(v)) for (write, _), (x, v) in pairs]

    def function(cases):
        return checkpoint(writes, cases, use_reentrant=False) if checkpointed else writes(cases)

    cases = [[values((n, 64), dtype) / 16 for n in (rows, len(ROWS))] for _, rows in calls]
    compiled = torch.compile(function, fullgraph=True)
    assert_same_trees(gradients(compiled, cases), gradients(function, cases))


def test_segment_gradients_use_the_values_that_were_reduced():
    def function(cases):
        [[x, v]] = cases
        return [
            ti.segment_reduce(computed(v), ROWS[:, 0], 2, "amax"),
            ti.segment_reduce(computed(x), [0, 0], 1, "amin", source=[1, 0]),
        ]

    cases = [[values((rows, 64), torch.bfloat16) / 16 for rows in (2, len(ROWS))]]
    compiled = torch.compile(function, fullgraph=True)
    assert_same_trees(gradients(compiled, cases), gradients(function, cases))


@pytest.mark.long
def test_tangents_use_the_values_that_were_written():
    def function(x, v):
        def write(x, v):
            return ti.tensor_scatter_min(computed(x), ROWS, computed(v))

        return torch.func.jvp(write, (x, v), (torch.zeros_like(x), torch.ones_like(v)))

    x, v = (values((rows, 64), torch.bfloat16) / 16 for rows in (2, len(ROWS)))
    assert_same_trees(torch.compile(function, fullgraph=True)(x, v), function(x, v))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_gradients_use_the_values_from_before_an_input_was_written(backend):
    calls = [(ti.tensor_scatter_max_, 2), (ti.tensor_scatter_max_, 9), (ti.tensor_scatter_mul_, 2)]

    def function(xs, rows, vs):
        results = [write(x, rows, v) * 2 for (write, _), x, v in zip(calls, xs, vs, strict=True)]
        rows.zero_()
        return results

    def outcome(function):
        torch.manual_seed(0)
        xs = [values((rows, 4)).requires_grad_() * 1 for _, rows in calls]
        vs = [values((len(ROWS), 4)).requires_grad_() for _ in calls]
        loss = sum(result.sum() for result in function(xs, ROWS.clone(), vs))
        return xs, torch.autograd.grad(loss, vs)

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    assert_same_trees(outcome(compiled), outcome(function))
