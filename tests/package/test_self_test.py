"""`python -m torch_inplace --self-test`."""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_inplace import __main__ as command
from torch_inplace import _self_test


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["torch_inplace", "--self-test", *arguments])
    with pytest.raises(SystemExit) as ending:
        command._main()
    return int(ending.value.code), "".join(capsys.readouterr())


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(_self_test, "_SIZES", _self_test._SIZES[:2])


@pytest.mark.usefixtures("small")
def test_it_passes_and_reports(monkeypatch, capsys):
    status, report = run(monkeypatch, capsys)
    assert status == 0 and report.endswith("PASSED\n")
    assert "'library':" in report and report.count(" ok\n") == len(list(_self_test._kinds()))


class Unordered(TorchDispatchMode):
    """Breaks the kernel of in-place sums, which then takes its rows last to first."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.torch_inplace._scatter_.default and args[2] == "add":
            args = args[0], args[1].flip(0), "add", args[3].flip(0), *args[4:]
        return function(*args, **kwargs or {})


@pytest.mark.usefixtures("small")
def test_it_fails_if_a_kernel_changes_a_last_bit(monkeypatch, capsys):
    with Unordered():
        status, report = run(monkeypatch, capsys, "cpu")
    assert status == 1 and "\nadd                 FAILED for torch.float32" in report


def test_a_device_that_is_not_there(monkeypatch, capsys):
    status, report = run(monkeypatch, capsys, "gpu7")
    assert status == 2 and "cannot use the device gpu7" in report
