"""How the library and its Python module are compiled, and how they are tied to one torch release."""

import os
import runpy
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
_IS_MAC = sys.platform == "darwin"
# A fused multiply-add rounds once where the plain loop rounds twice.
_FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"]
_FLAGS += [] if _IS_MAC else ["-fno-plt"]
_LIBRARY_LINK_FLAGS = (
    ["-Wl,-install_name,@rpath/libtorch_inplace.so"]
    if _IS_MAC
    else ["-Wl,--no-undefined", "-Wl,-soname,libtorch_inplace.so"]
)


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
    # setuptools sorts the sources, and "./" has the two that include torch, the slowest, go first.
    sources = [f"./{_CSRC}/ops.cpp", f"./{_CSRC}/python.cpp", *(_CSRC / "cpu").rglob("*.cpp")]
    library = nvcc.extension(
        _LIBRARY,
        sources=[str(path) for path in sources],
        include_dirs=folders,
        cxx_flags=flags,
        extra_link_args=[*_LIBRARY_LINK_FLAGS],
    )
    library.libraries.remove("torch_python")
    module = CppExtension(
        _MODULE,
        sources=[],  # Its one file is compiled beside the library's, so that no core waits for it.
        libraries=["torch_inplace"],
        extra_link_args=[f"-Wl,-rpath,{'@loader_path' if _IS_MAC else '$ORIGIN'}"],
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
        is_library = extension.name == _LIBRARY
        # On a Mac, setuptools links a bundle, against which nothing else can be linked.
        old, new = ("-bundle", "-dynamiclib")[:: 1 if is_library else -1]
        for name in {"linker_so", "linker_so_cxx"} & set(self.compiler.executables):
            command = getattr(self.compiler, name)
            self.compiler.set_executable(name, [new if word == old else word for word in command])
        compile_all = self.compiler.compile

        def compile_both(*args: Any, **kwargs: Any) -> list[str]:
            objects = compile_all(*args, **kwargs)
            self._module_objects = [each for each in objects if Path(each).stem == "python"]
            return [each for each in objects if each not in self._module_objects]

        if not is_library:
            extension.library_dirs.append(str(Path(self.get_ext_fullpath(_LIBRARY)).parent))
        self.compiler.compile = (
            compile_both if is_library else lambda *_, **__: self._module_objects
        )
        try:
            super().build_extension(extension)
        finally:
            self.compiler.compile = compile_all

    def run(self) -> None:
        super().run()
        stamp = _stamp_beside(self.get_ext_fullpath(_MODULE))
        Path(stamp).write_text(f"{torch.__version__} {torch.version.git_version}")

    def get_output_mapping(self) -> dict[str, str]:
        # A strict editable install links to these files and no others.
        libraries = super().get_output_mapping()
        return libraries | {_stamp_beside(to): _stamp_beside(of) for to, of in libraries.items()}


def _version(has_cuda: bool) -> str:
    """As in 0.2.0+torch2.13.0.cu130. A source archive's has to stay that of its own metadata."""
    release = runpy.run_path("torch_inplace/_version.py")["__version__"]
    kernels = f"cu{str(torch.version.cuda).replace('.', '')}" if has_cuda else "cpu"
    local = f"+torch{torch.__version__.partition('+')[0]}.{kernels}"
    return release if Path("PKG-INFO").exists() else release + local


def setup_arguments() -> dict[str, Any]:
    _check_tools()
    commit = torch.version.git_version[:12]
    extensions = _extensions()
    return {
        "version": _version(has_cuda="nvcc" in extensions[0].extra_compile_args),
        "ext_modules": extensions,
        "cmdclass": {"build_ext": _BuildAndStamp},
        # Builds of one release, such as +cpu and +cu130, share an ABI.
        "install_requires": [f"torch=={torch.__version__.partition('+')[0]}"],
        # ninja does not watch system headers, so it would keep the objects of an earlier torch.
        "options": {"build": {"build_base": f"build/torch-{torch.__version__}-{commit}"}},
    }
