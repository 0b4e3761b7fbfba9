"""What importing the package does, and what it says when the library does not fit."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from isolation import mapped_bytes

import torch_inplace as ti

REBUILD = "-m pip install --force-reinstall --no-deps --no-cache-dir ."


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(Path(ti.__file__).parent, tmp_path / "torch_inplace")


def run(folder, code="import torch_inplace"):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def import_error(package):
    before, _, message = run(package.parent).stderr.rpartition("ImportError: ")
    assert before.count("Traceback") == 1
    return message


def test_a_build_for_another_torch_is_refused_with_both_mends(package):
    (package / "_C.torch-version").write_text("2.12.1+cu130 0a1b2c3")
    message = import_error(package)
    assert f"built for torch 2.12.1+cu130, and this is torch {torch.__version__}" in message
    assert REBUILD in message
    assert "-m pip install torch==2.12.1\n" in message


def test_a_build_from_another_commit_of_the_same_version_is_refused(package):
    (package / "_C.torch-version").write_text(f"{torch.__version__} 0a1b2c3")
    message = import_error(package)
    assert "commit 0a1b2c3" in message
    assert torch.version.git_version in message
    assert REBUILD in message


@pytest.mark.long
def test_a_build_for_a_nightly_is_refused_without_naming_it_as_a_package(package):
    nightly = torch.__version__.partition("+")[0] + ".dev20260101+cpu"
    (package / "_C.torch-version").write_text(f"{nightly} 0a1b2c3")
    message = import_error(package)
    assert f"built for torch {nightly}" in message
    assert "torch==" not in message


def test_another_build_of_the_same_release_is_accepted(package):
    stamp = torch.__version__.partition("+")[0] + "+other"
    (package / "_C.torch-version").write_text(f"{stamp} {torch.version.git_version}")
    done = run(package.parent, "import torch_inplace as t; print(t.build_info()['torch_version'])")
    assert done.stdout.strip() == stamp


def test_a_library_that_does_not_load_says_how_to_rebuild(package):
    for library in package.glob("_C.*.so"):
        library.write_bytes(b"")
    message = import_error(package)
    assert "cannot load its library" in message
    assert REBUILD in message


def test_a_checkout_that_was_never_compiled_says_so(package):
    for built in package.glob("_C.*"):
        built.unlink()
    assert "has not been compiled" in import_error(package)


def test_importing_loads_no_module_but_its_own(package):
    # torch._dynamo, sympy or onnx would each cost far more than the rest of the import.
    code = "import sys, torch; before = {*sys.modules}; import torch_inplace"
    added = run(package.parent, f"{code}; print(*sys.modules.keys() - before)").stdout.split()
    assert {name.partition(".")[0] for name in added} == {"torch_inplace"}


def test_empty_cache_gives_a_freed_result_back():
    source = torch.ones(2**24)
    ti.deep_copy(source)
    before = mapped_bytes()
    assert ti.empty_cache() is None
    assert before - mapped_bytes() >= source.nbytes


@pytest.mark.long
def test_a_bad_memory_limit_is_refused_at_the_import(package, monkeypatch):
    monkeypatch.setenv("TORCH_INPLACE_CACHE_MB", "1GB")
    assert "ValueError: TORCH_INPLACE_CACHE_MB" in run(package.parent).stderr


def test_build_info(instruction_set):
    info = ti.build_info()
    assert info["version"] == ti.__version__
    assert info["torch_version"] == torch.__version__
    assert info["instruction_set"] == instruction_set
    assert all(name[0].isalnum() for name in info["cuda_architectures"])
    assert torch.version.cuda or not info["cuda_architectures"]
