"""`torch_scatter` under its own name, and in TorchScript."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from compiling import assert_same_trees
from refusals import refused
from table import values

import torch_inplace as ti
import torch_inplace.torch_scatter as ts

HERE = Path(__file__).parent

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.mark.parametrize("name", ts.__all__)
def test_every_function_scripts(name):
    function = getattr(ts, name)
    scripted = torch.jit.script(function)
    src = values((3 if "gather" in name else 5, 2)).requires_grad_()
    index = torch.tensor([0, 2, 2, 5] if name.endswith("csr") else [0, 0, 2, 2, 2])
    options = {"dim": 0} if name.startswith("scatter") else {}
    results = [each(src, index, **options) for each in (scripted, function)]
    firsts = [each[0] if isinstance(each, tuple) else each for each in results]
    assert_same_trees(*results)
    assert_same_trees(*(torch.autograd.grad(each.square().sum(), src) for each in firsts))
    if "softmax" not in name:
        outs = [torch.full_like(firsts[0], 0.5) for _ in range(2)]
        pairs = zip((scripted, function), outs, strict=True)
        assert_same_trees(*((each(src, index, out=out, **options), out) for each, out in pairs))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_follows_sizes():
    def pool(src, index, nodes):
        return (
            ts.scatter_max(src, index, 0, dim_size=nodes.size(0)),
            ts.scatter_sum(src, index, 0),
            ti.segment_reduce(src, index, nodes.size(0), "mean"),
            ti.segment_logsumexp(src, index),
        )

    traced = torch.jit.trace(pool, (values((3, 2)), torch.tensor([0, 1, 1]), torch.ones(4)))
    arguments = values((5, 2)), torch.tensor([0, 5, 5, 2, 0]), torch.ones(7)
    assert_same_trees(traced(*arguments), pool(*arguments))


def test_a_softmax_may_be_written_in_place():
    src = values((4,)).requires_grad_()
    found = torch.autograd.grad(ts.scatter_softmax(src, [0, 0, 0, 0]).mul_(2)[0], src)
    torch.testing.assert_close(found, torch.autograd.grad(2 * src.softmax(0)[0], src))


def test_a_scripted_call_refuses_bad_input_in_the_same_words():
    out = values((3,))
    with refused(RuntimeError, "indptr must never fall", out):
        torch.jit.script(ts.segment_csr)(torch.ones(2), torch.tensor([0, 2, 1, 2]), out)


@pytest.mark.parametrize(("shape", "dim"), [((3,), 1), ((3,), -2), ((2, 3), 1), ((2, 1, 4), 0)])
def test_broadcast(shape, dim):
    index, other = values(shape), torch.empty(2, 3, 4)
    expected = {1: lambda: index[None, :, None], 2: lambda: index[..., None], 3: lambda: index}
    found = torch.jit.script(ts.utils.broadcast)(index, other, dim)
    assert_same_trees(found, expected[len(shape)]().expand(2, 3, 4))


USES_IT = """
import importlib.metadata, multiprocessing, sys, torch, torch_scatter
from torch_scatter.composite import scatter_softmax
from torch_scatter.composite.std import scatter_std
from torch_scatter.scatter import broadcast, scatter_sum
from torch_scatter.segment_coo import gather_coo
from torch_scatter.segment_csr import segment_csr
from torch_scatter.utils import broadcast

def in_a_worker():
    from torch_geometric import typing, utils
    assert typing.WITH_TORCH_SCATTER
    with torch.autograd.profiler.profile() as profile:
        utils.segment(torch.ones(3), torch.tensor([0, 1, 3]))
    assert "torch_inplace::_torch_scatter" in [each.name for each in profile.function_events]

if __name__ == "__main__":
    assert importlib.metadata.version("torch-scatter") == torch_scatter.__version__
    assert torch_scatter.scatter([1, 2], [1, 1]).tolist() == [0, 3]
    arguments, expected = torch.load(sys.argv[2])
    torch.testing.assert_close(torch.jit.load(sys.argv[1])(*arguments), expected)
    worker = multiprocessing.get_context("spawn").Process(target=in_a_worker)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


def test_after_one_install_pyg_finds_it_and_the_real_packages_models_load(tmp_path):
    """The model was saved and run with torch_scatter 2.1.2, and calls all its operators."""
    pytest.importorskip("torch_geometric")
    source = shutil.copytree(HERE.parents[1] / "compat/torch_scatter", tmp_path / "source")
    install = "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index", "--target"
    subprocess.run([sys.executable, *install, tmp_path / "site", source], check=True)
    (tmp_path / "main.py").write_text(USES_IT)
    saved = [HERE.parent / f"released/torch_scatter-{name}.pt" for name in ("model", "call")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(["site", *sys.path])}
    subprocess.run([sys.executable, "main.py", *saved], cwd=tmp_path, env=environment, check=True)
