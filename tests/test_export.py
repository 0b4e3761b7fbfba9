"""Exported programs give eager's values, at other shapes and in another process."""

import subprocess
import sys

import pytest
import torch
from compiling import assert_same_trees
from table import OPS, values
from torch.export import Dim, export

import torch_inplace as ti

each_tracer = pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])


class EveryFunction(torch.nn.Module):
    def __init__(self, ops, samples):
        super().__init__()
        self.calls = [op.pure(sample) for op, sample in zip(ops, samples, strict=True)]

    def forward(self, arguments):
        return [call(*args) for call, args in zip(self.calls, arguments, strict=True)]


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(3, 16, 2))

    def forward(self, table, rows, v):
        for layer in (1, 2):
            ti.alias_inplace_add(self.cache[layer], rows, v, mode="wrap")
        tail = table[1:]
        ti.tensor_scatter_mul_(tail, rows[:, None], v, mode="drop")
        ti.select(tail > 0, tail, -1, out=tail)
        ti.alias_inplace_update(table, table.shape[0] - 1, [5, 6])
        joined = ti.concat([ti.gather_nd(table, rows[:, None]), table])
        return (
            *ti.split(joined, [1, joined.shape[0] - 1]),
            ti.scatter_nd(rows[:, None], v, table.shape),
            ti.alias_inplace_read(self.cache, 2),
        )


def decoder_inputs(length, count):
    return values((length, 2)), torch.randint(length, (count,)), values((count, 2))


def export_decoder(strict=False):
    shapes = ({0: Dim.DYNAMIC},) * 3
    return export(Decoder(), decoder_inputs(6, 4), dynamic_shapes=shapes, strict=strict)


def decode(module):
    torch.manual_seed(0)
    steps = [decoder_inputs(9, 7), decoder_inputs(5, 30)]
    return [module(*inputs) for inputs in steps], steps, module.cache


@each_tracer
def test_every_function(strict):
    samples = [op.samples()[0] for op in OPS]
    module = EveryFunction(OPS, samples)
    program = export(module, ([sample.args for sample in samples],), strict=strict)
    arguments = [op.samples()[0].args for op in OPS]
    for form in (program, program.run_decompositions()):
        assert_same_trees(form.module()(arguments), module(arguments))


@each_tracer
@pytest.mark.parametrize("decompose", [False, True], ids=["as traced", "decomposed"])
def test_dynamic_shapes_and_mutated_state(decompose, strict):
    program = export_decoder(strict)
    program = program.run_decompositions() if decompose else program
    assert_same_trees(decode(program.module()), decode(Decoder()))


def test_an_exported_read_leaves_its_inputs_history_alone():
    class Read(torch.nn.Module):
        def forward(self, x):
            return ti.alias_inplace_read(x, [2, 2])

    weight = torch.ones(3, requires_grad=True)
    x = weight * 2
    history = x.grad_fn
    export(Read(), (torch.ones(3),)).module()(x).sum().backward()
    assert x.grad_fn is history
    assert weight.grad.tolist() == [0, 0, 4]


RUN_SAVED = """
import sys, torch, torch_inplace
for name in ("traced", "decomposed"):
    module = torch.export.load(f"{sys.argv[1]}/{name}.pt2").module()
    inputs = torch.load(f"{sys.argv[1]}/inputs.pt")
    torch.save((module(*inputs), inputs, module.cache), f"{sys.argv[1]}/{name}.pt")
"""


def test_a_saved_program_runs_in_a_new_process(tmp_path):
    program, inputs, module = export_decoder(), decoder_inputs(9, 7), Decoder()
    torch.export.save(program, tmp_path / "traced.pt2")
    torch.export.save(program.run_decompositions(), tmp_path / "decomposed.pt2")
    torch.save(inputs, tmp_path / "inputs.pt")
    subprocess.run([sys.executable, "-c", RUN_SAVED, tmp_path], check=True)
    expected = module(*inputs), inputs, module.cache
    for name in ("traced", "decomposed"):
        assert_same_trees(torch.load(tmp_path / f"{name}.pt"), expected)
