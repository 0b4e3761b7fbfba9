"""`enable` on the ways into Inductor that pass no Dynamo, and what it leaves behind."""

import multiprocessing
import os
import subprocess
import sys
import zipfile

import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from isolation import isolated
from table import values

import torch_inplace as ti

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.compiles_slowly]


class Writes(torch.nn.Module):
    """Sums of 16 bits tell our kernels from PyTorch's on any number of threads."""

    def forward(self, x, rows, v):
        index, written = rows[:, None].expand_as(v), x * 2
        written[:, rows % 2] += 1
        written.index_put_((rows,), v, accumulate=True)
        return (
            written,
            x.index_add(0, rows, v, alpha=0.3),
            x.half().index_add(0, rows, v.half(), alpha=0.3),
            x.index_reduce(0, rows, v, "mean"),
            x.index_copy(0, rows, v),
            x.scatter_add(0, index, v),
            x.scatter(0, index, 0.3, reduce="add"),
            x.scatter_reduce(0, index, v, "sum", include_self=False),
            x.T.put(rows, v[:, 0], accumulate=True),
            torch.nn.functional.max_unpool1d(v.T[None], index.T[None], 2),
            torch.zeros_like(x).index_add(0, rows, x[rows.flip(0)] * v),
            x.index_reduce(0, rows, x[rows.flip(0)], "amax"),
        )


def inputs():
    return values((5, 2), torch.bfloat16), torch.randint(5, (3000,)), values((3000, 2)).bfloat16()


def package(module, arguments, path):
    program = torch.export.export(module, arguments)
    assert "torch_inplace" not in str(program.graph)
    torch._inductor.aoti_compile_and_package(program, package_path=str(path))
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith((".cpp", ".json"))]
        return "".join(archive.read(name).decode() for name in names)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("options", [{}, {"use_joint_graph_passes": False}], ids=["usual", "lite"])
def test_inductor_without_dynamo(options):
    if not all(hasattr(torch._inductor.config, name) for name in options):
        pytest.skip("this torch has no such setting")
    arguments = inputs()
    with ti.enable(strict=True):
        expected = Writes()(*arguments)
        graph = torch.export.export(Writes(), arguments).module()
        compiled = torch._inductor.compile(graph, list(arguments), options)
    assert_same_trees(compiled(*arguments), expected)


@pytest.mark.usefixtures("fresh_compiler")
def test_a_package_needs_the_library_and_not_the_switch(tmp_path):
    arguments = inputs()
    with ti.enable(strict=True):
        torch.save((arguments, Writes()(*arguments)), tmp_path / "call.pt")
        assert "torch_inplace_enabled::fused_reduce" in package(
            Writes(), arguments, tmp_path / "on.pt2"
        )
    program = """
import torch, torch_inplace
arguments, expected = torch.load("call.pt")
found = torch._inductor.aoti_load_package("on.pt2")(*arguments)
print([torch.equal(a, b) for a, b in zip(found, expected, strict=True)])
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == f"{[True] * 12}\n", done.stderr


class Spread(torch.nn.Module):
    def forward(self, x, rows, v):
        return x.index_add(0, rows, v)


@pytest.mark.usefixtures("fresh_compiler")
def test_a_package_made_afterwards_holds_nothing_of_ours(tmp_path):
    arguments = values((5, 2)), torch.tensor([1, 1]), values((2, 2))
    with ti.enable():
        torch.compile(Spread())(*arguments)
    assert "torch_inplace" not in package(Spread(), arguments, tmp_path / "off.pt2")


@isolated
def test_a_process_spawned_afterwards_imports_nothing():
    context = multiprocessing.get_context("spawn")
    check = "import sys; sys.exit('torch' in sys.modules)"
    with ti.enable():
        made_inside = context.Process(target=exec, args=(check,))
    for child in (made_inside, context.Process(target=exec, args=(check,))):
        child.start()
        child.join()
        assert child.exitcode == 0
