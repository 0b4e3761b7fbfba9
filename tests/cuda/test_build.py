"""How the build finds its toolkit and its architectures, and what the result registers."""

import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import torch_inplace  # noqa: F401  (registers the operators)

NVCC = """#!/bin/sh
[ "$1" = --list-gpu-arch ] && echo compute_75 compute_80 compute_86 compute_90 compute_120 && exit
echo "#\\$ TOP={home}/bin/.." >&2
echo "#\\$ gcc -D__CUDACC_VER_MAJOR__={major} -E" >&2
"""


@pytest.fixture
def nvcc(monkeypatch, tmp_path):
    """The module, on a machine that has torch for CUDA 13, and neither a toolkit nor a GPU."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "_build")
    module = importlib.import_module("nvcc")
    for name in ("CUDA_HOME", "CUDA_PATH", "TORCH_INPLACE_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(module, "_USUAL_NVCC", "absent")
    monkeypatch.setattr(module, "requires", lambda _: ["cuda-toolkit[cublas]==13.0.2; os_name"])
    monkeypatch.setattr(
        module, "sys", SimpleNamespace(**vars(sys) | {"path": [str(tmp_path / "site")]})
    )
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    return module


def toolkit(folder, major=13, home=None):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/nvcc").write_text(NVCC.format(home=home or folder, major=major))
    (folder / "bin/nvcc").chmod(0o755)
    return folder.resolve()


@pytest.mark.parametrize(
    ("asked", "gpus", "expected"),
    [
        ("", [], "7.5 8.0 9.0+PTX"),
        ("", [(10, 3)], "9.0+PTX"),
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
def test_architectures(nvcc, monkeypatch, tmp_path, asked, gpus, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", asked)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
    assert " ".join(nvcc.architectures(toolkit(tmp_path))) == expected


def test_the_toolkit_is_found_behind_a_wrapper(nvcc, monkeypatch, tmp_path):
    toolkit(tmp_path, home=tmp_path / "elsewhere")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert (nvcc.requirements(), nvcc.find_toolkit()) == ([], tmp_path.resolve() / "elsewhere")
    monkeypatch.setenv("TORCH_INPLACE_CUDA", "0")
    assert nvcc.find_toolkit() is None
    monkeypatch.delenv("TORCH_INPLACE_CUDA")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert (nvcc.requirements(), nvcc.find_toolkit()) == ([], None)


def test_with_no_gpu_and_nothing_asked_for_nothing_is_fetched(nvcc):
    assert (nvcc.requirements(), nvcc.find_toolkit()) == ([], None)


def test_a_build_that_requires_cuda_never_settles_for_the_cpu(nvcc, monkeypatch):
    monkeypatch.setenv("TORCH_INPLACE_CUDA", "1")
    assert len(nvcc.requirements()) == 1
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(SystemExit, match="needs a CUDA build of torch"):
        nvcc.find_toolkit()


@pytest.mark.parametrize("has_another_cuda", [False, True])
def test_a_gpu_gets_nvcc_from_pypi(nvcc, monkeypatch, tmp_path, has_another_cuda):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    if has_another_cuda:
        toolkit(tmp_path, major=12)
    [requirement] = nvcc.requirements()
    assert re.fullmatch(r"cuda-toolkit\[nvcc,.*cccl.*\]==13.0.2", requirement)
    with pytest.raises(SystemExit, match=rf"(?s)install .{re.escape(requirement)}.*_CUDA=0"):
        nvcc.find_toolkit()
    fetched = toolkit(tmp_path / "site/nvidia/cu13")
    assert nvcc.find_toolkit() == fetched


def test_before_cuda_13_the_build_stops_and_gives_both_mends(nvcc, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert nvcc.requirements() == []
    with pytest.raises(
        SystemExit, match=r"(?s)CUDA 12\.8 toolkit.*CUDA_HOME.*TORCH_INPLACE_CUDA=0"
    ):
        nvcc.find_toolkit()


def test_every_operator_with_a_cpu_kernel_has_a_cuda_one():
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("torch_inplace::")]
    cpu, cuda = (
        {name for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}
        for key in ("CPU", "CUDA")
    )
    assert cpu
    assert cpu == cuda
