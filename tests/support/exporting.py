"""Exports a function to ONNX, and compares ONNX Runtime's results with eager mode's."""

import pytest
import torch
from reference import assert_same_bits
from table import as_tuple

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
ti_onnx = pytest.importorskip("torch_inplace.onnx")

RUN_FAILED = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument
AUTO = torch.export.Dim.DYNAMIC


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *args):
        return self.function(*args)


def export(function, *args, dynamic=None, **options):
    shapes = None if dynamic is None else (tuple(dynamic),)
    program = ti_onnx.export(
        Model(function), copies(args), dynamic_shapes=shapes, verbose=False, **options
    )
    proto = program.model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    return program


def copies(args):
    return tuple(arg.clone() for arg in args)


def assert_eager_bits(program, function, *args):
    for got, wanted in zip(program(*args), as_tuple(function(*copies(args))), strict=True):
        assert_same_bits(got, wanted, any_nan=True)


def check(function, *args, **options):
    assert_eager_bits(export(function, *args, **options), function, *args)
