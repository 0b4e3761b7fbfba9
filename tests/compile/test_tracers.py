"""torch.fx.symbolic_trace and torch.jit.trace record each call, and replay it on other inputs."""

import inspect
import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from compiling import assert_same_trees
from table import IN_PLACE_OPS, OPS, as_tuple, each, values
from torch.fx import symbolic_trace

import torch_inplace as ti
from torch_inplace import alias_inplace_read as imported_by_name
from torch_inplace._api.spelling import spelled

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")


def our_calls(traced):
    ours = [spelled, *(getattr(ti, name) for name in ti.__all__)]
    return [node.target for node in traced.graph.nodes if node.target in ours]


def with_argument(sample, at, value):
    return replace(sample, args=(*sample.args[:at], value, *sample.args[at + 1 :]))


@each(OPS)
def test_fx_records_one_call_whichever_argument_is_traced(op):
    for sample in op.samples()[:3]:
        for at in range(len(sample.args)):
            held, expected = sample.map(torch.clone), op.expected(sample)
            traced = symbolic_trace(lambda arg: op(with_argument(held, at, arg)))  # noqa: B023
            assert len(our_calls(traced)) == 1
            op.assert_matches(traced(held.args[at]), expected)


@each(IN_PLACE_OPS)
def test_fx_keeps_a_write_whose_result_is_unused(op):
    def write(a, b, c):
        op.function(a, b, c)

    traced, sample = symbolic_trace(write), op.samples()[0]
    traced.graph.eliminate_dead_code()
    traced.recompile()
    expected = op.expected(sample)
    traced(*sample.args)
    op.assert_matches(sample.args[op.destination], expected)


def test_fx_drops_a_copying_call_whose_result_is_unused():
    traced = symbolic_trace(lambda x: (ti.inplace_add(x, 0, 1), x)[1])
    assert our_calls(traced) == [ti.inplace_add]
    traced.graph.eliminate_dead_code()
    assert our_calls(traced) == []


def test_fx_finds_a_proxy_in_any_parameter_of_any_function():
    # The switch takes no tensor.
    names = [name for name in ti.__all__ if name != "enable"]
    for function in filter(inspect.isfunction, (getattr(ti, name) for name in names)):
        parameters = inspect.signature(function).parameters
        for name in parameters:
            others = dict.fromkeys(parameters, 0)
            traced = symbolic_trace(lambda arg: function(**others | {name: arg}))  # noqa: B023
            assert our_calls(traced) == [function]


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(values((3, 2)))

    def forward(self, x, n):
        head, tail = ti.split(x, [1, x.shape[0] - 1])
        out = ti.empty_like(x)
        ti.select(x > 0, x, -np.inf, out=out)
        return (
            out,
            imported_by_name(self.weight, [n, 0]),
            ti.concat([tail, head, [[1, 2]]]),
            ti.gather_nd([[1, 2], [3, 4]], [[0, n], (n, 0)]),
            ti.inplace_add(x, np.array([1, 1]), np.full((2, 2), 0.1), dim=np.int64(0)),
            ti.inplace_update(x, range(2), np.float64(0.1)),
            ti.scatter_nd([[0]], head, x.shape),
            ti.empty([x.shape[0], 2], x.dtype, True, device=x.device),
        )


def test_fx_takes_lists_arrays_and_sizes_and_its_result_pickles():
    module, x = Mixed(), values((5, 2))
    traced = symbolic_trace(module)
    assert len(our_calls(traced)) == 10
    for form in (traced, pickle.loads(pickle.dumps(traced))):
        assert_same_trees(form(x, 1), module(x, 1))


@each(OPS)
def test_jit_replays_each_function_on_other_values(op):
    for sample, other in zip(op.samples(), op.samples(), strict=True):

        def call(*tensors, sample=sample):
            given = iter(tensors)
            return as_tuple(op(sample.map(lambda _: next(given))))

        first, second = (tuple(filter(torch.is_tensor, each.args)) for each in (sample, other))
        expected = op.expected(other)
        op.assert_matches(torch.jit.trace(call, first, check_trace=False)(*second), expected)
        if op.destination is not None:
            op.assert_matches(other.args[op.destination], expected)


def test_jit_follows_sizes_and_its_result_can_be_saved():
    def sized(x):
        sums = ti.empty(x.shape, x.dtype, True, device=x.device)
        ti.alias_inplace_add(sums, x.shape[0] - 1, 1.5)
        return (
            sums,
            ti.empty([2], torch.int8).fill_(3),
            ti.empty(2, torch.bool, True),
            ti.empty_like(x, True),
            ti.scatter_nd([[1]], x[:1], x.shape),
            *ti.split(x, [1, x.shape[0] - 1]),
        )

    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(sized, values((3, 2))), saved)
    traced = torch.jit.load(io.BytesIO(saved.getvalue()))
    # From its third run the interpreter optimises, and must not share one buffer between runs.
    for rows in (5, 2, 5, 5):
        x = values((rows, 2))
        assert_same_trees(traced(x), sized(x))
