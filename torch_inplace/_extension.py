"""Loads the compiled extension and gives its operators their fake kernels."""

import importlib
import sys
from pathlib import Path
from typing import Any, TypedDict

import torch

from torch_inplace._version import __version__

_STAMP = Path(__file__).with_name("_C.torch-version")
LIBRARY = Path(__file__).with_name("libtorch_inplace.so")
_REBUILD = (
    "Rebuild it: in its source folder, run\n"
    f"    {sys.executable} -m pip install --force-reinstall --no-deps --no-cache-dir ."
)


def _release(version: str) -> str:
    return version.partition("+")[0]


def _load() -> tuple[Any, str]:
    """The extension, and the version of torch that it was compiled against."""
    if not _STAMP.exists():
        raise ImportError(
            f"torch_inplace was imported from {_STAMP.parent}, which has not been compiled. "
            "Start Python in another folder to use an installed copy, or compile this one:\n"
            f"    {sys.executable} -m pip install --editable {_STAMP.parents[1]}"
        )
    built_for, _, commit = _STAMP.read_text().partition(" ")
    versions = f"was built for torch {built_for}, and this is torch {torch.__version__}"
    # Another release may load the library without complaint, and then corrupt memory.
    if _release(built_for) != _release(torch.__version__):
        go_back = (
            "\nOr go back to that torch:\n"
            f"    {sys.executable} -m pip install torch=={_release(built_for)}"
        )
        is_published = _release(built_for).replace(".", "").isdigit()
        raise ImportError(f"torch_inplace {versions}. {_REBUILD}{go_back if is_published else ''}")
    # Source builds share a version for months. +cpu and +cu130 of a release share their commit.
    if not torch.version.git_version.startswith(commit):
        raise ImportError(
            f"torch_inplace {versions}, but the first is of commit {commit} and the second of "
            f"{torch.version.git_version}. {_REBUILD}"
        )
    try:
        return importlib.import_module("torch_inplace._C"), built_for
    except ImportError as error:
        raise ImportError(
            f"torch_inplace cannot load its library ({error}). It {versions}. {_REBUILD}"
        ) from None


C, _built_for = _load()
C.cache_limit()  # refuses a bad setting now, not at the first large result
ops: Any = torch.ops.torch_inplace

for _name, _kernel in vars(C.fake).items():
    if not _name.startswith("__"):
        torch.library.register_fake(f"torch_inplace::{_name}", _kernel)


class _BuildInfo(TypedDict):
    version: str
    torch_version: str
    instruction_set: str
    cuda_architectures: list[str]
    library: str


def build_info() -> _BuildInfo:
    """Describes this build, for a bug report or a benchmark's log.

    `torch_version` is the torch that it was compiled against, and `instruction_set` names the CPU
    loops in use, "avx2" or "baseline". `cuda_architectures` is empty in a build without CUDA.
    `library` is the path of the shared library that holds the operators, and links no Python.

    >>> list(build_info())
    ['version', 'torch_version', 'instruction_set', 'cuda_architectures', 'library']
    """
    return {
        "version": __version__,
        "torch_version": _built_for,
        "instruction_set": C.instruction_set(),
        "cuda_architectures": C.cuda_architectures.split(),
        "library": str(LIBRARY),
    }
