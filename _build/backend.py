"""setuptools' build backend, made to compile against the torch that is already installed.

The extension loads only beside the torch release that it was compiled against. An installer hides
the user's packages from a build, so asking it for torch would bring the newest release instead.
"""

import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from setuptools import build_meta

# What an installer changes, to hide the user's packages from a build.
_ISOLATION = ("PATH", "PYTHONPATH", "PYTHONNOUSERSITE")

_PROBE = """
import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.util, json
usable = importlib.util.find_spec("torch") and sys.implementation.cache_tag == sys.argv[1]
print(json.dumps(sys.path if usable else []))
"""

_NO_TORCH = """\
torch_inplace is compiled against the torch that you have installed, and this build sees none.
Install torch first, then let the build see it, in one of these ways:

    python -m pip install "setuptools>=77" ninja && python -m pip install --no-build-isolation .
    uv pip install "setuptools>=77" ninja && uv pip install --no-build-isolation .
    python -m pip install "setuptools>=77" ninja && python -m build --no-isolation
"""


class _Python(NamedTuple):
    """How to start an interpreter so that it sees the user's packages."""

    executable: str
    variables: dict[str, str]
    folder: Path | None = None


def _pips_python() -> _Python | None:
    """The interpreter that pip installs for, if pip runs this build and Linux describes it.

    pip passes on neither the user's PYTHONPATH nor, when it builds in a virtual environment of its
    own, which interpreter it is.
    """
    pip = Path(f"/proc/{os.getppid()}")
    if "PIP_BUILD_TRACKER" not in os.environ or not os.access(pip / "environ", os.R_OK):
        return None
    if _runs_in_target():
        executable = sys.executable
    elif (pip / "exe").samefile(sys.executable):
        executable = os.fsdecode((pip / "cmdline").read_bytes()).partition("\0")[0]
    else:
        return None
    pairs = (
        item.partition("=") for item in os.fsdecode((pip / "environ").read_bytes()).split("\0")
    )
    variables = {name: text for name, _, text in pairs if name in _ISOLATION}
    return _Python(executable, variables, pip / "cwd")


def _runs_in_target() -> bool:
    """By default pip builds in the interpreter that it installs for, with its packages hidden."""
    return sysconfig.get_path("purelib") not in sys.path


def _likely_python() -> _Python:
    # Other tools build in an environment that they throw away, so the active one is the best clue.
    # uv names the throwaway one here, where no torch is then found.
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    python = f"{active}/bin/python"
    is_clue = active and not _runs_in_target() and os.path.exists(python)
    return _Python(python if is_clue else sys.executable, {})


def _find_torch() -> bool:
    """Makes the user's torch importable, behind the build's own packages, if there is one."""
    if find_spec("torch") is None:
        python = _pips_python() or _likely_python()
        shared = {name: text for name, text in os.environ.items() if name not in _ISOLATION}
        command = [python.executable, "-c", _PROBE, sys.implementation.cache_tag]
        output = subprocess.check_output(
            command, env=shared | python.variables, cwd=python.folder, text=True
        )
        sys.path += json.loads(output.splitlines()[-1])
    return find_spec("torch") is not None


def _with_torch(hook: Callable[..., str]) -> Callable[..., str]:
    def run(*args: Any, **kwargs: Any) -> str:
        if not _find_torch():
            sys.exit(_NO_TORCH)
        return hook(*args, **kwargs)

    return run


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    if not _find_torch():
        # Where there is surely no torch to replace, pip may choose one. The wheel then asks for it.
        return ["torch>=2.11"] if _pips_python() else []
    import nvcc

    return nvcc.requirements()


def get_requires_for_build_sdist(config_settings: object = None) -> list[str]:
    return []


get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_wheel = _with_torch(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _with_torch(build_meta.prepare_metadata_for_build_editable)
build_wheel = _with_torch(build_meta.build_wheel)
build_editable = _with_torch(build_meta.build_editable)
build_sdist = build_meta.build_sdist
