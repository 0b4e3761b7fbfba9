"""The back end for devices that have no kernels of ours, on one that the tests define.

A private-use device belongs to its whole process, so the checks share one child.
"""

import contextlib
import ctypes
import io
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from isolation import isolated
from reference import assert_same_bits
from table import OPS, as_tuple, values
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import torch_inplace as ti
import torch_inplace.torch_scatter as ts
from torch_inplace import _self_test
from torch_inplace import functional as F

DEVICE = "remote:0"

pytestmark = pytest.mark.compiles_slowly


def define_device():
    home, source = (
        Path(torch.__file__).parent,
        Path(__file__).parents[1] / "support/private_device.cpp",
    )
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib"]
        subprocess.run(
            ["c++", source, *flags, "-ltorch_cpu", "-lc10", "-o", f"{folder}/device.so"], check=True
        )
        _setup_privateuseone_for_python_backend("remote")
        return ctypes.CDLL(f"{folder}/device.so")


def on_host(results):
    return [each.cpu() for each in as_tuple(results)]


def gradients(op, sample):
    args = [
        a.detach().requires_grad_(a.is_floating_point()) if torch.is_tensor(a) else a
        for a in sample.args
    ]
    results = as_tuple(op.pure(sample)(*args))
    leaves = [a for a in args if torch.is_tensor(a) and a.requires_grad]
    weights = [torch.linspace(1, 2, r.numel()).view(r.shape).to(r.device) for r in results]
    return on_host(torch.autograd.grad(results, leaves, weights, materialize_grads=True))


def check_the_table():
    for op in OPS:
        for dtype in op.dtypes:
            for sample in op.samples(dtype):
                print(op.name, dtype, sample.label, flush=True)
                moved = sample.map(lambda tensor: tensor.to(DEVICE))
                results = op(moved)
                assert all(each.device == torch.device(DEVICE) for each in as_tuple(results))
                op.assert_matches(on_host(results), op.expected(sample))
        for sample in op.samples() if op.differentiable else ():
            print(op.name, "backward", sample.label, flush=True)
            found = gradients(op, sample.map(lambda tensor: tensor.to(DEVICE)))
            for got, wanted in zip(found, gradients(op, sample), strict=True):
                assert_same_bits(got, wanted, any_nan=True)


def check_views_and_host_indices():
    rows, v = torch.tensor([2, 0, 2], dtype=torch.int16), values((3, 3), torch.complex64)
    calls = [
        lambda x, v: ti.alias_inplace_add(x[1:, ::2], rows, v),
        lambda x, v: ti.alias_inplace_update(x.conj()[:3].T, [4, 4, 1], v),
        lambda x, v: x[0, :3].copy_(ti.alias_inplace_read(x.conj(), 3)[:3]),
        lambda x, v: ti.select(v.real > 0, v, x[:3, :3], out=x[:3, :3]),
        lambda x, v: F.index_put_(x, (rows[:, None], rows), v, accumulate=True),
        lambda x, v: ts.scatter_mean(v, rows, 0, x[:, 1:4]),
        lambda x, v: ts.segment_csr(v, torch.tensor([0, 1, 3]).to(x.device), x[:2, :3]),
    ]
    for call in calls:
        x = values((4, 6), torch.complex64)
        moved = x.to(DEVICE)
        call(moved, v.to(DEVICE)), call(x, v)
        assert_same_bits(moved.cpu(), x)


def check_errors():
    x = values((4, 3), torch.int32)
    moved, ones = x.to(DEVICE), torch.ones(2, 3, dtype=torch.int32).to(DEVICE)
    with pytest.raises(IndexError, match="index 4 at position 1 is out of range"):
        ti.alias_inplace_add(moved, torch.tensor([0, 4]).to(DEVICE), ones, mode="assert")
    with pytest.raises(ValueError, match="division by zero"):
        ti.tensor_scatter_div_(moved, [[0], [1]], ones * 0)
    with pytest.raises(IndexError, match="source index 4 at position 0"):
        ti.segment_reduce(moved, [0], 1, source=[4])
    assert_same_bits(moved.cpu(), x)


def check_what_travels(downloaded):
    table, v = torch.zeros(10_000, 64).to(DEVICE), values((5, 64)).to(DEVICE)
    rows = torch.tensor([7, 9000, 7, 3, 7]).to(DEVICE)
    groups = ti.Groups(rows, len(table))
    for call, most in [
        (lambda: ti.alias_inplace_add(table, groups, v), 2 * v.nbytes),
        (lambda: ti.alias_inplace_update(table, rows, v), rows.nbytes),
        (lambda: ti.alias_inplace_read(table, rows), rows.nbytes),
        (lambda: ti.alias_inplace_add(table, rows, v), 2 * v.nbytes),
        (lambda: F.index_reduce_(table, 0, rows, v, "mean"), 5 * v.nbytes),
        (lambda: ti.segment_reduce(table, rows % 2, 2, source=rows), 2 * v.nbytes),
    ]:
        downloaded.value = 0
        call()
        assert 0 < downloaded.value <= most


def check_without_float64():
    rows, inf = torch.tensor([2, 0, 2]), float("inf")
    calls = [
        lambda x: ti.select(x > 0, x, -inf),
        lambda x: ti.inplace_update(x.half(), rows, -1e9),
        lambda x: torch.view_as_real(ti.inplace_add(x.to(torch.complex64), rows, 1j)),
        lambda x: F.embedding(rows, x * 1, max_norm=0.1),
        lambda x: F.embedding_bag(rows[None], x),
        lambda x: ti.segment_reduce(x, rows, 3, "prod", source=rows),
        lambda x: ts.scatter_mean(x[:3], rows, 0),
    ]
    table = values((4, 3), torch.float32)
    for call in calls:
        found = []
        for device in (DEVICE, "cpu"):
            x = table.to(device, copy=True).requires_grad_()
            result = call(x)
            found.append(on_host((result.detach(), *torch.autograd.grad(result.sum(), x))))
        for got, wanted in zip(*found, strict=True):
            assert_same_bits(got, wanted)


def check_enable():
    x, rows = torch.zeros(2, dtype=torch.bfloat16).to(DEVICE), torch.zeros(999).long().to(DEVICE)
    v = torch.ones(999, dtype=torch.bfloat16).to(DEVICE).requires_grad_()
    with ti.enable(strict=True) as log:
        assert x.index_add(0, rows, v).cpu()[0] == 1000  # which is 999, rounded once
        (gradient,) = torch.autograd.grad(x.index_put((rows,), v).sum(), v)
        assert gradient.cpu().tolist() == [0] * 998 + [1]
        assert not log.passed_on
        x.index_add_(0, rows[:1], v[:1].detach())
        x.scatter_(0, rows, 2)
        rows.clone().scatter_add_(0, rows, rows)
        assert {"index_add_", "scatter_", "scatter_add_"} <= set(log.passed_on)
        assert "needs no order" in str(log)


@isolated
def test_a_private_use_device():
    device = define_device()
    check_the_table()
    check_views_and_host_indices()
    check_errors()
    check_what_travels(ctypes.c_int64.in_dll(device, "downloaded_bytes"))
    ctypes.c_bool.in_dll(device, "lacks_float64").value = True
    check_without_float64()
    check_enable()
    with contextlib.redirect_stdout(io.StringIO()) as report:
        assert _self_test.run(torch.device(DEVICE)), report.getvalue()
