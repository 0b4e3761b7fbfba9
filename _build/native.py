"""How the library and its Python module are compiled, and how they are tied to one torch release."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

import nvcc
import torch
from setuptools import Extension
from torch.utils.cpp_extension import BuildExtension, CppExtension, get_cxx_compiler, include_paths

_CSRC = Path("csrc")
_LIBRARY, _MODULE = "torch_inplace.libtorch_inplace", "torch_inplace._C"
# A fused multiply-add rounds once where the plain loop rounds twice.
_FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-fno-plt", "-Wall", "-Wextra"]


def _check_tools() -> None:
    if torch.__version__ < "2.11.0.dev0":
        sys.exit(
            f"torch_inplace needs torch 2.11 or later, but {torch.__version__} is installed. Run:\n"
            "    python -m pip install --upgrade torch"
        )
    compiler = shlex.split(get_cxx_compiler() or "c++")[0]
    if shutil.which(compiler) is None:
        sys.exit(
            f"torch_inplace needs a C++ compiler, but `{compiler}` was not found. "
            "Set CXX to one, or install one:\n"
            "    sudo apt install g++        (Debian, Ubuntu)\n"
            "    sudo dnf install gcc-c++    (Fedora, Red Hat)\n"
            "    xcode-select --install      (macOS)"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit(
            "torch_inplace needs Python's C headers, but Python.h was not found. Install them:\n"
            "    sudo apt install python3-dev      (Debian, Ubuntu)\n"
            "    sudo dnf install python3-devel    (Fedora, Red Hat)"
        )


def _extensions() -> list[Extension]:
    """The library, which links no Python, and then the module, which links the library."""
    werror = ["-Werror"] if os.environ.get("TORCH_INPLACE_WERROR") == "1" else []
    # Warnings are for our code, not for torch's headers.
    flags = _FLAGS + werror + [f"-isystem{path}" for path in include_paths()]
    folders = [str(_CSRC.resolve()), str(_CSRC.resolve() / "missing")]
    sources = [_CSRC / "ops.cpp", *sorted((_CSRC / "cpu").rglob("*.cpp"))]
    library = nvcc.extension(
        _LIBRARY,
        sources=[str(path) for path in sources],
        include_dirs=[*folders],
        cxx_flags=[*flags],
        extra_link_args=["-Wl,--no-undefined", "-Wl,-soname,libtorch_inplace.so"],
    )
    library.libraries.remove("torch_python")
    module = CppExtension(
        _MODULE,
        [str(_CSRC / "python.cpp")],
        include_dirs=folders,
        extra_compile_args={"cxx": flags},
        libraries=["torch_inplace"],
        runtime_library_dirs=["$ORIGIN"],
    )
    return [library, module]


def _stamp_beside(library: str) -> str:
    return str(Path(library).with_name("_C.torch-version"))


class _BuildAndStamp(BuildExtension):
    """Records torch's version and commit beside the library, for _extension.py to check."""

    def get_ext_filename(self, name: str) -> str:
        usual = Path(super().get_ext_filename(name))
        # No version of Python belongs in the library's name.
        is_library = _LIBRARY.endswith(name)
        return str(usual.with_name("libtorch_inplace.so") if is_library else usual)

    def build_extension(self, extension: Extension) -> None:
        if extension.name == _MODULE:
            extension.library_dirs.append(str(Path(self.get_ext_fullpath(_LIBRARY)).parent))
        # In one folder, ninja would in time drop what it knows of the other's objects.
        shared = self.build_temp
        self.build_temp = str(Path(shared, extension.name))
        try:
            super().build_extension(extension)
        finally:
            self.build_temp = shared

    def run(self) -> None:
        super().run()
        stamp = _stamp_beside(self.get_ext_fullpath(_MODULE))
        Path(stamp).write_text(f"{torch.__version__} {torch.version.git_version}")

    def get_output_mapping(self) -> dict[str, str]:
        # A strict editable install links to these files and no others.
        libraries = super().get_output_mapping()
        return libraries | {_stamp_beside(to): _stamp_beside(of) for to, of in libraries.items()}


def setup_arguments() -> dict[str, Any]:
    _check_tools()
    commit = torch.version.git_version[:12]
    return {
        "ext_modules": _extensions(),
        "cmdclass": {"build_ext": _BuildAndStamp},
        # Builds of one release, such as +cpu and +cu130, share an ABI.
        "install_requires": [f"torch=={torch.__version__.partition('+')[0]}"],
        # ninja does not watch system headers, so it would keep the objects of an earlier torch.
        "options": {"build": {"build_base": f"build/torch-{torch.__version__}-{commit}"}},
    }
