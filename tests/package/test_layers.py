"""Includes run one way, and the operators need no Python."""

import re
from pathlib import Path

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
