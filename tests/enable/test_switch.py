"""The switch, its log, and the command that turns it on."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from isolation import isolated

import torch_inplace as ti
from torch_inplace import _enable


def is_on():
    """PyTorch rounds a sum of 16 bits at each step, and so stops at 256."""
    ones = torch.ones(300, dtype=torch.bfloat16)
    return ones.new_zeros(1).index_add_(0, torch.zeros(300, dtype=torch.int64), ones).item() == 300


def test_calls_and_blocks():
    assert not is_on()
    with pytest.raises(KeyError), ti.enable() as outer:
        with ti.enable() as inner:
            assert is_on()
            ti.disable()
            assert not is_on()
        assert is_on()
        raise KeyError
    assert not is_on()
    log = ti.enable()
    with ti.enable():
        pass
    assert is_on()
    ti.enable()
    ti.disable()
    assert not is_on()
    assert [each.taken for each in (inner, outer, log)] == [{"index_add_": n} for n in (1, 2, 1)]
    with pytest.raises(RuntimeError, match="of its own"), log:
        pass


def test_blocks_that_end_out_of_turn():
    first, second = ti.enable().__enter__(), ti.enable().__enter__()
    first.__exit__()
    assert is_on()
    second.__exit__()
    assert not is_on()


def test_what_is_passed_on_is_counted_and_strict_refuses_it():
    x, index = torch.zeros(3), torch.tensor([1, 1])
    matrix = torch.zeros(3, 2)

    def write_from_its_own_memory():
        matrix[:, 0].index_add_(0, index, matrix[:2, 1].add_(1))

    with ti.enable() as log:
        write_from_its_own_memory()
        with ti.enable(strict=True):
            with pytest.raises(RuntimeError, match=r"strict=True.*index_add_.*share memory"):
                write_from_its_own_memory()
            with pytest.raises(IndexError):
                x[index + 9] = x[:2].clone()
            x[x == 0] = 1  # which needs no order
        write_from_its_own_memory()
    assert matrix[:, 0].tolist() == [0, 8, 0]
    assert (log.taken, log.passed_on) == ({}, {"index_add_": 2, "_index_put_impl_": 1})
    assert "passed on: 2 x index_add_, for operands that share memory" in str(log)


def test_it_reaches_backward_passes_and_other_threads():
    x = torch.ones(3, requires_grad=True)
    with ti.enable() as log, ThreadPoolExecutor(1) as pool:
        pool.submit(x[[1, 1]].sum().backward).result()
    assert log.taken == {"_index_put_impl_": 1}


class Probe(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, _):
        with ti.enable():
            pass
        return is_on()


@isolated
def test_switching_while_threads_compute_and_workers_fork():
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    done = threading.Event()

    def compute():
        x, rows, expected = (
            torch.ones(50, 4, requires_grad=True),
            torch.arange(200) % 50,
            torch.full((50, 4), 8.0),
        )
        while not done.is_set():
            assert torch.equal(
                torch.autograd.grad((x[rows] + x.index_select(0, rows)).sum(), x)[0], expected
            )

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(compute) for _ in range(3)]
        for _ in range(1000):
            ti.enable()
            ti.disable()
        done.set()
        for thread in threads:
            thread.result()
    ti.enable()
    assert all(torch.utils.data.DataLoader(Probe(), num_workers=1, multiprocessing_context="fork"))


def test_a_torch_that_lacks_a_part_is_told_so(monkeypatch):
    monkeypatch.setattr(_enable, "_prepare", _enable._prepare.__wrapped__)
    monkeypatch.delattr("torch._inductor.compile_fx._recursive_joint_graph_passes")
    with pytest.raises(RuntimeError, match=r"torch .* lacks .*joint_graph_passes"):
        ti.enable()
    assert not is_on()


SCRIPT = """
import atexit, multiprocessing, pickle, sys, torch, neighbour

def count():
    ones = torch.ones(300, dtype=torch.bfloat16)
    print(torch.zeros_like(ones).index_add_(0, ones.long(), ones)[1].item(), flush=True)

if __name__ == "__main__":
    atexit.register(pickle.dumps, count)
    count()
    child = multiprocessing.get_context("spawn").Process(target=count)
    child.start()
    child.join()
    print(sys.argv[1:])
    sys.exit(7)
"""


@pytest.mark.parametrize(
    "program", [["folder/train.py"], pytest.param(["-m", "train"], marks=pytest.mark.long)]
)
def test_the_command(program, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    (folder / "neighbour.py").touch()
    done = subprocess.run(
        [sys.executable, "-m", "torch_inplace", "--log", *program, "--strict", "-m", "x"],
        cwd=folder if "-m" in program else tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "300.0\n300.0\n['--strict', '-m', 'x']\n"), (
        done.stderr
    )
    assert done.stderr == "taken: 1 x index_add_\n"
