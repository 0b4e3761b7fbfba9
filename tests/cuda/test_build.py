"""How the build finds its toolkit and its architectures, and what the result registers."""

import os
import runpy
from pathlib import Path

import pytest
import torch

import torch_inplace  # noqa: F401  (registers the operators)


@pytest.fixture
def nvcc(monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "TORCH_INPLACE_CUDA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return runpy.run_path(str(Path(__file__).parents[2] / "_build/nvcc.py"))


@pytest.mark.parametrize(
    ("asked", "gpus", "expected"),
    [
        ("", [], "8.0 9.0+PTX"),
        ("", [(9, 0), (8, 6), (9, 0)], "8.6 9.0+PTX"),
        ("native", [(13, 0)], "12.0+PTX"),
        ("10.0;8.9 9.0a", [(7, 5)], "8.9 9.0a 10.0+PTX"),
        ("8.0+PTX 9.0", [], "8.0+PTX 9.0"),
        ("9.0a+PTX", [], "9.0a+PTX"),
        ("8.0 9.0a", [], "8.0 9.0a 9.0+PTX"),
        ("9.0a;9.0", [], "9.0a 9.0+PTX"),
        ("Hopper", [], "Hopper"),
    ],
)
def test_architectures(nvcc, monkeypatch, asked, gpus, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", asked)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90", "sm_120", "compute_120"])
    assert " ".join(nvcc["architectures"]()) == expected


def test_the_toolkit_is_found_behind_a_wrapper(nvcc, monkeypatch, tmp_path):
    wrapper = tmp_path / "nvcc"
    wrapper.write_text(f"#!/bin/sh\necho '#$ TOP={tmp_path}/toolkit/bin/..' >&2\n")
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert nvcc["find_toolkit"]() == tmp_path.resolve() / "toolkit"

    monkeypatch.setenv("TORCH_INPLACE_CUDA", "0")
    assert nvcc["find_toolkit"]() is None
    monkeypatch.delenv("TORCH_INPLACE_CUDA")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert nvcc["find_toolkit"]() is None


def test_a_rocm_torch_is_told_that_it_gets_the_cpu_kernels(nvcc, monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert nvcc["find_toolkit"]() is None
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(torch.version, "hip", "7.1")
    assert nvcc["find_toolkit"]() is None
    assert "CPU kernels only" in capsys.readouterr().err


def test_a_toolkit_of_another_cuda_is_refused_with_both_mends(nvcc, monkeypatch, tmp_path):
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho '#$ gcc -D__CUDACC_VER_MAJOR__=12' >&2\n")
    (tmp_path / "nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(SystemExit, match=r"CUDA 12.*CUDA 13\.0.*CUDA_HOME.*TORCH_INPLACE_CUDA=0"):
        nvcc["find_toolkit"]()


def test_every_operator_with_a_cpu_kernel_has_a_cuda_one():
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("torch_inplace::")]
    cpu, cuda = (
        {name for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}
        for key in ("CPU", "CUDA")
    )
    assert cpu
    assert cpu == cuda
