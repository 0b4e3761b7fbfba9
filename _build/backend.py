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
from typing import Any

from setuptools import build_meta

# How pip hides an environment's packages from its own interpreter.
_ISOLATION = ("PYTHONPATH", "PYTHONNOUSERSITE")

_PROBE = """
import importlib.util, json, sys
usable = importlib.util.find_spec("torch") and sys.implementation.cache_tag == sys.argv[1]
print(json.dumps(sys.path[1:] if usable else []))
"""

_NO_TORCH = """\
torch_inplace is compiled against the torch that you have installed, and this build sees none.
Install torch first, then let the build see it:

    uv pip install --no-build-isolation .
    python -m pip install --no-build-isolation .
    python -m build --no-isolation
"""


def _runs_in_target() -> bool:
    """pip runs a build in the interpreter that it installs for, with that one's packages hidden."""
    return sysconfig.get_path("purelib") not in sys.path


def _target_python() -> str:
    # Other tools build in an environment that they throw away, so the active one is the best clue.
    # uv names the throwaway one here, where no torch is then found.
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return f"{active}/bin/python" if active and not _runs_in_target() else sys.executable


def _find_torch() -> bool:
    """Makes the user's torch importable, behind the build's own packages, if there is one."""
    if find_spec("torch") is None and os.path.exists(python := _target_python()):
        environment = {name: text for name, text in os.environ.items() if name not in _ISOLATION}
        command = [python, "-c", _PROBE, sys.implementation.cache_tag]
        output = subprocess.check_output(command, env=environment, text=True)
        sys.path += json.loads(output.splitlines()[-1])
    return find_spec("torch") is not None


def _with_torch(hook: Callable[..., str]) -> Callable[..., str]:
    def run(*args: Any, **kwargs: Any) -> str:
        if not _find_torch():
            sys.exit(_NO_TORCH)
        return hook(*args, **kwargs)

    return run


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    # Where there is surely no torch to replace, pip may choose one. The wheel then asks for it.
    return ["torch>=2.11"] if _runs_in_target() and not _find_torch() else []


def get_requires_for_build_sdist(config_settings: object = None) -> list[str]:
    return []


get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_wheel = _with_torch(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _with_torch(build_meta.prepare_metadata_for_build_editable)
build_wheel = _with_torch(build_meta.build_wheel)
build_editable = _with_torch(build_meta.build_editable)
build_sdist = build_meta.build_sdist
