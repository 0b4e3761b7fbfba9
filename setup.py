"""Builds the extension against the installed torch."""

import os
import sys
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, include_paths

sys.path.insert(0, str(Path(__file__).parent / "_build"))
import nvcc

CSRC = Path("csrc")
# A fused multiply-add rounds once where the plain loop rounds twice.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"]
OPENMP = ["-fopenmp"] if sys.platform == "linux" else []
WERROR = ["-Werror"] if os.environ.get("TORCH_INPLACE_WERROR") == "1" else []
# Warnings are for our code, not for torch's headers.
SYSTEM_HEADERS = [f"-isystem{path}" for path in include_paths()]

extension = nvcc.extension(
    "torch_inplace._C",
    sources=[str(path) for part in ("ops", "cpu") for path in sorted((CSRC / part).rglob("*.cpp"))],
    depends=[str(path) for path in sorted(CSRC.rglob("*.h"))],
    include_dirs=[str(CSRC.resolve()), str(CSRC.resolve() / "ops" / "missing")],
    cxx_flags=FLAGS + OPENMP + WERROR + SYSTEM_HEADERS,
    extra_link_args=OPENMP,
)

setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
