"""The CUDA part of the build.

Not named cuda.py: torch imports a package of that name, which such a file could hide.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension
from torch.utils import cpp_extension

# For a machine that shows no GPU: Turing to Hopper natively, and later ones through PTX.
_DEFAULT_ARCHITECTURES = [(7, 5), (8, 0), (9, 0)]
_USUAL_NVCC = "/usr/local/cuda/bin/nvcc"

# Each operation must round once, as it does on the CPU.
_EXACT_ARITHMETIC = ["--fmad=false", "--ftz=false", "--prec-div=true"]


_FOR_THE_CPU = "For a build with the CPU's kernels alone, set TORCH_INPLACE_CUDA=0."


def _is_possible() -> bool:
    return torch.version.cuda is not None and os.environ.get("TORCH_INPLACE_CUDA") != "0"


def _is_required() -> bool:
    return os.environ.get("TORCH_INPLACE_CUDA") == "1"


def _is_wanted() -> bool:
    is_asked_for = _is_required() or os.environ.get("TORCH_CUDA_ARCH_LIST")
    return _is_possible() and bool(is_asked_for or torch.cuda.device_count())


def _major() -> str:
    return str(torch.version.cuda).partition(".")[0]


def _candidates() -> list[str]:
    """The system's compilers, and then any from PyPI, which may be in the build's own packages."""
    homes = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")])
    names = [*(f"{home}/bin/nvcc" for home in homes), "nvcc", _USUAL_NVCC]
    names += [f"{folder}/nvidia/cu{_major()}/bin/nvcc" for folder in sys.path if folder]
    return list(filter(None, map(shutil.which, names)))


def _home_of(nvcc: str) -> Path | None:
    """None unless it is of torch's CUDA. What is on PATH may be a wrapper far from its toolkit."""
    command = [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True).stderr
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", report, re.MULTILINE))
    if f"__CUDACC_VER_MAJOR__={_major()} " not in report:
        return None
    return Path(settings.get("TOP") or f"{settings['_HERE_']}/..").resolve()


def _suitable_toolkit() -> Path | None:
    return next(filter(None, map(_home_of, _candidates())), None)


def _toolkit_on_pypi() -> str | None:
    """At the version that torch itself requires. Before CUDA 13, the wheels hold no nvcc."""
    if int(_major()) < 13:
        return None
    pins = re.findall(
        r"^cuda-toolkit\S*==([\d.]+)", "\n".join(requires("torch") or []), re.MULTILINE
    )
    return (
        f"cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]=={pins[0] if pins else f'{torch.version.cuda}.*'}"
    )


def requirements() -> list[str]:
    """What the installer is to fetch for the build."""
    toolkit = _toolkit_on_pypi() if _is_wanted() and not _suitable_toolkit() else None
    return [toolkit] if toolkit else []


def find_toolkit() -> Path | None:
    """The CUDA toolkit to build with, or None for a CPU-only build."""
    if _is_required() and not _is_possible():
        sys.exit(f"TORCH_INPLACE_CUDA=1 needs a CUDA build of torch, and {torch.__version__} is none.")
    toolkit = _suitable_toolkit() if _is_possible() else None
    if toolkit or not _is_wanted():
        return toolkit
    way = f"Install NVIDIA's CUDA {torch.version.cuda} toolkit, and set CUDA_HOME to its folder."
    if requirement := _toolkit_on_pypi():
        way = f'Get one with:\n    {sys.executable} -m pip install "{requirement}"'
    sys.exit(
        f"torch_inplace needs the nvcc of CUDA {_major()} for its GPU kernels, and found none. "
        f"{way}\n{_FOR_THE_CPU}"
    )


def _known_architectures(toolkit: Path) -> list[tuple[int, int]]:
    listed = subprocess.check_output([toolkit / "bin/nvcc", "--list-gpu-arch"], text=True)
    return [(int(a), int(b)) for a, b in re.findall(r"compute_(\d+)(\d)\b", listed)]


def _native_architectures(toolkit: Path) -> list[str]:
    known = _known_architectures(toolkit)
    gpus = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    # A GPU that nvcc does not know runs the code of the one before it.
    chosen = {
        max((each for each in known if each <= gpu), default=min(known))
        for gpu in gpus or _DEFAULT_ARCHITECTURES
    }
    return [f"{major}.{minor}" for major, minor in chosen]


def _torchs_architectures() -> list[str]:
    """`torch.cuda.get_arch_list` would give none on a machine with no GPU."""
    found = re.findall(r"sm_(\d+)(\d)\b", torch._C._cuda_getArchFlags())
    return [f"{major}.{minor}" for major, minor in found]


def architectures(toolkit: Path) -> list[str]:
    """What to compile for, in the words of TORCH_CUDA_ARCH_LIST, always with some PTX."""
    asked = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if asked in ([], ["native"]):
        asked = _native_architectures(toolkit)
    elif asked == ["torch"]:
        asked = _torchs_architectures()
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
    os.environ["TORCH_CUDA_ARCH_LIST"] = archs = " ".join(architectures(toolkit))

    macro = f'-DTORCH_INPLACE_CUDA_ARCHS="{archs}"'
    nvcc_flags = ["-O3", *_EXACT_ARITHMETIC, "-Xcompiler=-fvisibility=hidden,-Wall,-Wextra"]
    if "-Werror" in cxx_flags:
        nvcc_flags += ["--Werror=all-warnings"]
    cuda = [p.as_posix() for p in Path("csrc/cuda").iterdir() if p.suffix in (".cu", ".cpp")]
    library = cpp_extension.CUDAExtension(
        name,
        sorted({*sources, *cuda}),
        extra_compile_args={"cxx": [*cxx_flags, macro], "nvcc": nvcc_flags},
        **options,
    )
    # PyPI's toolkit lacks the link libcudart.so, and all have the file that it leads to.
    library.libraries[library.libraries.index("cudart")] = f":libcudart.so.{_major()}"
    return library
