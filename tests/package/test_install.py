"""Each way to install, with the real tools, into an environment that already has torch.

A compilation takes minutes, so a stand-in compiler hands over the library under test, unless
TORCH_INPLACE_COMPILE_INSTALLS=1. The installers fetch setuptools and ninja from the package index.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
import torch

import torch_inplace as ti
from torch_inplace._extension import C

ROOT = Path(__file__).parents[2]
RELEASE = torch.__version__.partition("+")[0]

STAND_IN = """#!/bin/sh
echo "$@" >> {log}
for word; do [ "$last" = -o ] && output=$word; last=$word; done
case "$output" in *.so) cp {built}/"${{output##*/}}" "$output";; *.o) touch "$output";; esac
"""

REPORT = """
import importlib.metadata, json, torch, torch_inplace as ti
print(json.dumps({
    "file": ti.__file__,
    "torch": torch.__file__,
    "library": ti.build_info()["library"],
    "built_for": ti.build_info()["torch_version"],
    "requires": importlib.metadata.requires("torch-inplace"),
    "version": importlib.metadata.version("torch-inplace"),
    "sum": ti.scatter_nd([[1], [1]], [2, 3], [2]).tolist(),
}))
"""


class Environment:
    """A fresh virtual environment, which borrows torch and the tools from the running one."""

    def __init__(self, folder):
        self.folder, self.log = folder, folder / "compiler.log"
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        self.site = next(folder.glob("venv/lib/python*/site-packages"))
        (self.site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        hidden = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
        self.variables = {name: text for name, text in os.environ.items() if name not in hidden}
        if os.environ.get("TORCH_INPLACE_COMPILE_INSTALLS") == "1":
            # With the same relative paths, ccache can serve one install from another.
            self.variables |= {"CCACHE_BASEDIR": str(folder), "TMPDIR": str(folder)}
        else:
            compiler = folder / "stand-in-g++"
            log, built = shlex.quote(str(self.log)), shlex.quote(str(Path(C.__file__).parent))
            compiler.write_text(STAND_IN.format(log=log, built=built))
            compiler.chmod(0o755)
            self.variables |= {"CXX": str(compiler), "TORCH_INPLACE_CUDA": "0"}
            self.variables |= {"CCACHE_DISABLE": "1", "TORCH_DONT_CHECK_COMPILER_ABI": "1"}

    def run(self, *arguments, python=None, fails=False, **variables):
        done = subprocess.run(
            [python or self.python, *arguments],
            cwd=self.folder,
            env=self.variables | variables,
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr if fails else done.stdout

    def uv_install(self, *arguments, **options):
        # uv does not count borrowed packages as installed.
        command = ["-m", "uv", "pip", "install", "--no-deps", "--no-cache", "--python", self.python]
        return self.run(*command, *arguments, python=sys.executable, **options)

    def assert_installed(self, folder=None):
        report = json.loads(self.run("-c", REPORT))
        package = (folder or self.site) / "torch_inplace"
        assert torch.version.git_version in (package / "_C.torch-version").read_text()
        assert Path(report["file"]).parent == package
        assert (package / "py.typed").exists()
        assert Path(report["library"]).parent == package and Path(report["library"]).exists()
        assert report["sum"] == [0, 5]
        assert report["version"].partition("+")[0] == ti.__version__
        assert report["torch"] == torch.__file__
        assert report["built_for"] == torch.__version__
        assert [r for r in report["requires"] if "extra ==" not in r] == [f"torch=={RELEASE}"]
        if self.log.exists():
            headers = re.findall(r"-isystem(\S+/torch/include)\s", self.log.read_text())
            assert Path(torch.__file__).with_name("include").samefile(headers[0])


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def source(tmp_path):
    built = shutil.ignore_patterns(
        ".*", "build", "dist", "*.egg-info", "_C.*", "*.so", "__pycache__"
    )
    return shutil.copytree(ROOT, tmp_path / "source", ignore=built)


def test_from_a_wheel(environment, source):
    environment.run("-m", "pip", "wheel", "--no-deps", source)
    environment.run("-m", "pip", "install", *environment.folder.glob("*.whl"))
    environment.assert_installed()
    assert list(environment.folder.glob(f"torch_inplace-{ti.__version__}+torch{RELEASE}.c*.whl"))


@pytest.mark.long
def test_from_a_source_archive(environment, source):
    environment.run("-m", "build", "--sdist", source)
    [archive] = source.glob("dist/*.tar.gz")
    with tarfile.open(archive) as opened:
        packed = {name.partition("/")[2] for name in opened.getnames()}
    assert {str(path.relative_to(source)) for path in source.glob("csrc/**/*")} <= packed
    environment.run("-m", "pip", "install", archive)
    environment.assert_installed()


@pytest.mark.long
def test_from_a_git_url(environment, source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    environment.run("-m", "pip", "install", f"git+{source.as_uri()}")
    environment.assert_installed()


def test_with_uv(environment, source):
    # uv's isolation hides which torch is wanted, and a guess could replace the user's.
    words = environment.uv_install(source, fails=True).split()  # which uv wraps
    assert "uv pip install --no-build-isolation" in " ".join(words)
    environment.uv_install("--no-build-isolation", source)
    environment.assert_installed()


@pytest.mark.long
def test_a_wheel_built_in_a_throwaway_environment_follows_the_active_one(environment, source):
    active = str(environment.python.parents[1])
    environment.run("-m", "build", "--wheel", source, VIRTUAL_ENV=active)
    environment.run("-m", "pip", "install", *source.glob("dist/*.whl"))
    environment.assert_installed()


def isolation_flags(isolation):
    if isolation == "default":
        return []
    flag = "--use-feature=venv-isolation"
    probe = [sys.executable, "-m", "pip", flag, "--version"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this pip cannot build in a virtual environment")
    return [flag]


@pytest.mark.long
@pytest.mark.parametrize("isolation", ["default", "venv"])
def test_with_torch_on_pythonpath(environment, source, isolation):
    (environment.site / "borrowed.pth").unlink()
    (environment.folder / "packages").symlink_to(sysconfig.get_path("purelib"))
    flags = isolation_flags(isolation)
    environment.run("-m", "pip", "install", *flags, source, PYTHONPATH="packages")
    (environment.site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    environment.assert_installed()


@pytest.mark.long
def test_when_pip_builds_in_a_virtual_environment_of_its_own(environment, source):
    environment.run("-m", "pip", "install", *isolation_flags("venv"), source)
    environment.assert_installed()


@pytest.mark.long
def test_another_frontend_with_no_active_environment_says_what_to_run(environment, source):
    done = environment.run("-m", "build", "--wheel", source, fails=True)
    assert "python -m build --no-isolation" in done
    environment.run("-m", "build", "--wheel", "--no-isolation", source)
    environment.run("-m", "pip", "install", *source.glob("dist/*.whl"))
    environment.assert_installed()


@pytest.mark.long
@pytest.mark.parametrize("mode", ["lenient", "strict"])
def test_editable(environment, source, mode):
    environment.run("-m", "pip", "install", "-e", source, "-C", f"editable_mode={mode}")
    links = source.glob("build/__editable__*")
    environment.assert_installed(next(links) if mode == "strict" else source)


def test_a_missing_compiler_is_named_with_the_mend(environment, source):
    message = environment.run("-m", "pip", "install", source, fails=True, CXX="absent++")
    assert "`absent++` was not found" in message
    assert "apt install g++" in message
    assert "Traceback" not in message
