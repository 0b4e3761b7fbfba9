"""The C++ example gives eager mode's bits, with no Python in its process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from table import values

import torch_inplace as ti
import torch_inplace.torch_scatter as ts

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.compiles_slowly]


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    environment = {**os.environ, "PYTHON": sys.executable}
    subprocess.run([ROOT / "examples/serving/build.sh"], cwd=folder, env=environment, check=True)
    library = ti.build_info()["library"]
    for binary in (folder / "serve", library):
        assert "python" not in subprocess.check_output(
            ["readelf", "-d", binary], text=True
        ).replace(os.path.dirname(torch.__file__), "")

    def run(model, arguments):
        torch.save(tuple(arguments), folder / "in.pt")
        command = ["./serve", library, model, "in.pt", "out.pt"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return done.stderr if done.returncode else torch.load(folder / "out.pt")

    return run


def inputs():
    return values((5, 32)), torch.randint(5, (3000,)), values((3000, 32))


def packaged(model, path):
    program = torch.export.export(model, inputs())
    return torch._inductor.aoti_compile_and_package(program, package_path=str(path / "model.pt2"))


class Ours(torch.nn.Module):
    def forward(self, x, rows, v):
        layers = torch.stack([x, -x])
        before = layers.clone()
        # The old values are needed later, so the first write cannot be done in place.
        ti.alias_inplace_add(layers[1], rows, v)
        ti.select(x[:, 0] > 0, layers[0], 2.0, out=layers[0])
        pooled = ti.segment_reduce(x, rows, 5, source=rows.flip(0), weights=v[:, 0])
        return layers, before, pooled, *ts.scatter_max(v, rows, 0, dim_size=6)


class Unchanged(torch.nn.Module):
    def forward(self, x, rows, v):
        for _ in range(2):
            x = torch.zeros_like(x).index_add(0, rows, x[rows.flip(0)] * v)
        return x.index_add(0, rows, x[rows]), x.bfloat16().index_put((rows,), v.bfloat16(), True)


@pytest.mark.usefixtures("fresh_compiler")
def test_a_model_that_calls_our_functions(serve, tmp_path):
    arguments, package = inputs(), packaged(Ours(), tmp_path)
    assert_same_trees(serve(package, arguments), Ours()(*arguments))
    arguments[1][7] = 5
    assert "index 5 at position 7 is out of range" in serve(package, arguments)


@pytest.mark.usefixtures("fresh_compiler")
def test_an_unchanged_model_packaged_under_enable(serve, tmp_path):
    arguments = inputs()
    with ti.enable(strict=True):
        assert_same_trees(
            serve(packaged(Unchanged(), tmp_path), arguments), Unchanged()(*arguments)
        )


SCRIPTS_A_LAYER = """
import torch, torch_geometric
assert torch_geometric.typing.WITH_TORCH_SCATTER

class Pool(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = torch_geometric.nn.aggr.SumAggregation()

    def forward(self, x: torch.Tensor, ptr: torch.Tensor):
        return self.pool(x, ptr=ptr)

arguments = torch.randn(3000, 4), torch.tensor([0, 1000, 1000, 3000])
scripted = torch.jit.script(Pool())
assert "torch_inplace::" in str(scripted.inlined_graph)
scripted.save("layer.pt")
torch.save((arguments, Pool()(*arguments)), "call.pt")
"""


def test_a_scripted_pyg_layer_on_the_stand_in(serve, tmp_path):
    pytest.importorskip("torch_geometric")
    (tmp_path / "make.py").write_text(SCRIPTS_A_LAYER)
    paths = os.pathsep.join([str(ROOT / "compat/torch_scatter"), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths}
    subprocess.run([sys.executable, "make.py"], cwd=tmp_path, env=environment, check=True)
    arguments, expected = torch.load(tmp_path / "call.pt")
    assert_same_trees(serve(tmp_path / "layer.pt", arguments), expected)
