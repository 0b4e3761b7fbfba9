"""The CUDA part of the build.

Not named cuda.py: torch imports a package of that name, which such a file could hide.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension
from torch.utils import cpp_extension

# For a machine that shows no GPU: Ampere, Ada and Hopper natively, and later ones through PTX.
_DEFAULT_ARCHITECTURES = ["8.0", "9.0"]

# Each operation must round once, as it does on the CPU.
_EXACT_ARITHMETIC = ["--fmad=false", "--ftz=false", "--prec-div=true"]


def find_toolkit() -> Path | None:
    """The CUDA toolkit to build with, or None for a CPU-only build."""
    if torch.version.hip is not None:
        print(
            f"torch {torch.__version__} is a ROCm build. torch_inplace has no kernels for AMD "
            "GPUs, so it gets the CPU kernels only.",
            file=sys.stderr,
        )
    if torch.version.cuda is None or os.environ.get("TORCH_INPLACE_CUDA") == "0":
        return None
    homes = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")])
    candidates = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, map(shutil.which, candidates)), None)
    if nvcc is None:
        return None
    # What is on PATH may be a wrapper far from the toolkit, so ask nvcc where it lives.
    command = [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    found = re.search(r"__CUDACC_VER_MAJOR__=(\d+)", report)
    if found and found[1] != torch.version.cuda.partition(".")[0]:
        sys.exit(
            f"{nvcc} is of CUDA {found[1]}, but torch was built with CUDA {torch.version.cuda}. "
            "Set CUDA_HOME to a matching toolkit, or TORCH_INPLACE_CUDA=0 for a CPU-only build."
        )
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", report, re.MULTILINE))
    return Path(settings.get("TOP") or f"{settings['_HERE_']}/..").resolve()


def _visible_architectures() -> list[str]:
    found = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    if not found:
        return []
    # A GPU that is newer than torch, and so than a matching nvcc, runs the PTX.
    known = re.findall(r"sm_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    newest = max((int(major), int(minor)) for major, minor in known)
    return [f"{major}.{minor}" for major, minor in {min(gpu, newest) for gpu in found}]


def architectures() -> list[str]:
    """What to compile for, in the words of TORCH_CUDA_ARCH_LIST, always with some PTX."""
    asked = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if asked in ([], ["native"]):
        asked = _visible_architectures() or _DEFAULT_ARCHITECTURES
    # torch's names, such as "Hopper", stand for lists that have PTX.
    if any(name.endswith("+PTX") or name[0].isalpha() for name in asked):
        return asked
    *older, newest = sorted(asked, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
    # The PTX of "9.0a" runs on 9.0 alone, so later GPUs need that of plain 9.0.
    portable = newest.rstrip("af")
    return [*(name for name in (*older, newest) if name != portable), f"{portable}+PTX"]


def extension(name: str, sources: list[str], cxx_flags: list[str], **options: Any) -> Extension:
    """The extension that the arguments describe, with the CUDA back end if it can be built."""
    toolkit = find_toolkit()
    if toolkit is None:
        return cpp_extension.CppExtension(
            name, sources, extra_compile_args={"cxx": cxx_flags}, **options
        )

    # torch reads both when it writes the compiler's commands.
    cpp_extension.CUDA_HOME = str(toolkit)
    os.environ["TORCH_CUDA_ARCH_LIST"] = archs = " ".join(architectures())

    macro = f'-DTORCH_INPLACE_CUDA_ARCHS="{archs}"'
    nvcc_flags = ["-O3", *_EXACT_ARITHMETIC, "-Xcompiler=-fvisibility=hidden,-Wall,-Wextra"]
    if "-Werror" in cxx_flags:
        nvcc_flags += ["--Werror=all-warnings"]
    cuda = [p.as_posix() for p in Path("csrc/cuda").iterdir() if p.suffix in (".cu", ".cpp")]
    return cpp_extension.CUDAExtension(
        name,
        sorted({*sources, *cuda}),
        extra_compile_args={"cxx": [*cxx_flags, macro], "nvcc": nvcc_flags},
        **options,
    )
