"""Includes run one way, and the operators need no Python."""

import re
import subprocess
from pathlib import Path

import torch

import torch_inplace as ti

CSRC = Path(__file__).parents[2] / "csrc"
OPS = ["base", "scatter", "gather", "segments", "dense", "frontends", "enable"]
# A file may include those of its own folder, and of the ones before it.
LAYERS = ["core", "cpu", "cuda", *(f"ops/{name}" for name in OPS), "python"]


def layer_of(path):
    (layer,) = (at for at, folder in enumerate(LAYERS) if path.startswith(f"{folder}/"))
    return layer


def includes(opening):
    for file in CSRC.rglob("*.*"):
        path = file.relative_to(CSRC).as_posix()
        if file.parent != CSRC and not path.startswith("missing/"):
            for name in re.findall(rf"^#include {opening}(.+).$", file.read_text(), re.MULTILINE):
                yield path, name


def test_each_folder_includes_only_those_before_it():
    found = list(includes('"'))
    assert len(found) > 200
    assert [(path, name) for path, name in found if layer_of(name) > layer_of(path)] == []
    assert [path for path, name in found if (path[:5], name[:4]) == ("cuda/", "cpu/")] == []


def test_kernels_include_no_torch_and_operators_no_python():
    for path, name in includes("<"):
        if name.startswith(("ATen/", "c10/", "torch/")):
            assert layer_of(path) >= LAYERS.index("ops/base"), (path, name)
        if re.search("pybind|[Pp]ython[._/]", name):
            assert path.startswith("python/"), (path, name)


PROGRAM = """
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <cstdio>

int main(int, char** arguments) {
  if (!dlopen(arguments[1], RTLD_NOW)) return std::puts(dlerror()), 1;
  float x[] = {1, 2, 3}, updates[] = {10, 20};
  int64_t rows[] = {2, 2}, three = 3, two = 2, one = 1;
  AtenTensorHandle tensors[3];
  const auto wrap = [&](int at, void* data, int64_t* size, int32_t dtype) {
    aoti_torch_create_tensor_from_blob(data, 1, size, &one, 0, dtype, aoti_torch_device_type_cpu(),
                                       0, tensors + at);
    return reinterpret_cast<uint64_t>(tensors[at]);
  };
  uint64_t stack[] = {wrap(0, x, &three, aoti_torch_dtype_float32()), 0,
                      wrap(1, rows, &two, aoti_torch_dtype_int64()),
                      wrap(2, updates, &two, aoti_torch_dtype_float32())};
  if (aoti_torch_call_dispatcher("torch_inplace_enabled::scatter_add_", "", stack)) return 2;
  const bool has_python = dlsym(RTLD_DEFAULT, "Py_Initialize");
  std::printf("%g %g %g %s", x[0], x[1], x[2], has_python ? "with Python" : "alone");
}
"""


def test_a_program_without_python_calls_the_library(tmp_path):
    home, program = Path(torch.__file__).parent, tmp_path / "program"
    flags = [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-Wl,--no-as-needed"]
    command = ["c++", "-std=c++17", "-xc++", "-", *flags, "-ltorch", "-ltorch_cpu", "-lc10", "-ldl"]
    subprocess.run([*command, "-o", program], input=PROGRAM, text=True, check=True)
    done = subprocess.run([program, ti.build_info()["library"]], capture_output=True, text=True)
    assert done.stdout == "1 2 33 alone", done.stderr
