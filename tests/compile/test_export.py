"""Exported programs give eager's values, at other shapes and in another process."""

import subprocess
import sys

import pytest
import torch
from compiling import assert_same_trees
from programs import Decoder, EveryFunction, decode, decoder_inputs, export_decoder
from table import OPS
from torch.export import export

import torch_inplace as ti

each_tracer = pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])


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
