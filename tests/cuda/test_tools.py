"""What `make gpu-check` and the sweep run, tried on the CPU: a stay on a GPU is short."""

import sys
from dataclasses import replace

import pytest
import stages
import torch

from benchmarks import gpu, gpu_models, gpu_sweep, gpu_timing
from benchmarks.gpu_workloads import Inputs, workloads
from torch_inplace._extension import C

SMALL = ["--device", "cpu", "--shrink", "4096"]


def test_the_benchmark_judges_every_target(capsys):
    gpu.main(SMALL)
    verdicts = capsys.readouterr().out.partition("Targets")[2].splitlines()[1:]
    assert len(verdicts) == len(gpu.TARGETS)
    assert not [line for line in verdicts if "not run" in line]


@pytest.mark.long
def test_whole_models_are_timed_in_both_modes(capsys):
    gpu_models.main([*SMALL, "by hand"])
    assert [line.split()[5] for line in capsys.readouterr().out.splitlines()[2:]] == [
        "eager",
        "compiled",
    ]


def test_a_missing_sanitizer_is_named_and_skipped(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("GPU_LOGS", str(tmp_path))
    assert not stages.main(["memcheck"])
    assert "skipped, since compute-sanitizer is missing" in capsys.readouterr().out


def test_a_wrong_result_is_not_timed():
    work = next(workloads(Inputs(torch.device("cpu"), 4096), ["voxels"]))
    with pytest.raises(AssertionError, match="another result"):
        gpu_timing.check(replace(work, ours=lambda x, i, v: work.ours(x, i[1:], v[1:])))


def test_the_sweep_tries_every_cut_over_and_puts_each_back(capsys):
    before = C.hooks.cuda_tuning()
    gpu_sweep.main([*SMALL, "voxel max"])
    output = capsys.readouterr().out
    assert all(f"\n{name}=" in output for name in before)
    with gpu_sweep.tuned(hot_members=7):
        assert C.hooks.cuda_tuning()["hot_members"] == 7
    assert C.hooks.cuda_tuning() == before
    with pytest.raises(ValueError, match="few_entries must be from 0 to 1024"):
        C.hooks.tune_cuda("few_entries", 1025)


def test_a_stage_that_fails_or_hangs_does_not_stop_the_others(tmp_path):
    def stage(name, code):
        return stages.Stage(name, [sys.executable, "-c", code])

    good, bad = stage("good", "pass"), stage("bad", "exit(1)")
    assert stages.run_round([bad, good], 60, tmp_path) == {"bad": "FAILED", "good": "passed"}
    hung = stage("hung", "import time; time.sleep(60)")
    assert stages.run_round([hung], 0.1, tmp_path) == {"hung": "OUT OF TIME"}


def test_the_rounds_fit_in_eight_minutes():
    assert sum(seconds for seconds, _ in stages.ROUNDS) <= 480
