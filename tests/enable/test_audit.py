"""`audit`, on operators that vary on purpose, so that no test depends on a race."""

import copy
import itertools
import os
import subprocess
import sys

import pytest
import torch
from compiling import assert_same_trees
from table import OPS
from torch.utils.flop_counter import FlopCounterMode

import torch_inplace as ti

_calls = itertools.count()


def _noise():
    return 0 if torch.are_deterministic_algorithms_enabled() else next(_calls)


@torch.library.custom_op("audited::by_run", mutates_args=())
def by_run(x: torch.Tensor) -> torch.Tensor:
    return x + next(_calls) + torch.get_num_threads()


@torch.library.custom_op("audited::by_threads", mutates_args=())
def by_threads(x: torch.Tensor) -> torch.Tensor:
    return x + torch.get_num_threads()


@torch.library.custom_op("audited::curable_", mutates_args=["x"])
def curable_(x: torch.Tensor) -> None:
    x += _noise() if x.numel() > 100 else 0


@torch.library.custom_op("audited::in_backward", mutates_args=())
def in_backward(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


in_backward.register_autograd(lambda _, gradient: by_run(gradient))


def here(lines_before):
    return f"{__file__}:{sys._getframe(1).f_lineno - lines_before}"


def summary(report):
    return [(f.operator.split(".")[1], f.varies_with, f.place, f.calls) for f in report.findings]


@pytest.mark.parametrize("threads", [1, 2])
def test_it_names_the_operator_the_line_and_the_cure(threads, set_threads):
    set_threads(threads)
    with ti.audit() as report:
        for size in (3, 3, 3, 3, 1000):
            x = by_threads(torch.ones(size))
            by_run(x)
            curable_(x)
    assert summary(report) == [
        ("by_run", "runs", here(3), 5),
        ("curable_", "runs", here(3), 5),
        ("by_threads", "threads", here(6), 5),
    ]
    cures = ["none known", "torch.use_deterministic_algorithms(True)", "a fixed thread count"]
    assert all(
        cure in line for cure, line in zip(cures, str(report).splitlines()[1:], strict=False)
    )
    assert torch.get_num_threads() == threads and not torch.are_deterministic_algorithms_enabled()


def test_a_backward_operator_is_placed_at_its_forward_line():
    x = torch.ones(3, requires_grad=True)
    with ti.audit() as report:
        y = in_backward(ti.alias_inplace_read(x, [0, 0]))
        y.exp().sum().backward()
    assert summary(report) == [("by_run", "runs", here(2), 1)]


def test_only_the_first_calls_are_tried():
    before = next(_calls)
    with ti.audit() as report:
        for _ in range(100):
            torch.ones(3).add(1), by_run(torch.ones(3))
    assert next(_calls) - before < 130 and "Tried 3 of 400 calls" in str(report)


def train(optimizer, **options):
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
    model = torch.nn.Sequential(torch.nn.EmbeddingBag(9, 4, mode="sum"), *layers)
    steps = optimizer(model.parameters(), lr=0.1, **options)
    for _ in range(3):
        steps.zero_grad()
        noise = torch.empty(8, 4).normal_()
        (model(torch.randint(9, (8, 2))) - noise).square().mean().backward()
        steps.step()
    return model.state_dict(), torch.get_rng_state()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_run_that_repeats_gives_no_finding_and_keeps_its_results(options):
    with ti.audit() as report:
        found = train(torch.optim.Adam, **options)
    assert_same_trees(found, train(torch.optim.Adam, **options))
    # Batch norm, whose statistics a trial must not move, does sum by thread.
    assert all("batch_norm" in f.operator and f.varies_with == "threads" for f in report.findings)
    assert " random." in str(report) and "failed" not in str(report)


def test_none_of_our_functions_gives_a_finding():
    with ti.audit() as report:
        for op in OPS:
            for sample in op.samples():
                op(sample)
    assert report.findings == [] and "failed" not in str(report)


def test_our_uninitialised_tensors_are_not_tried():
    with ti.audit() as report:
        ti.empty_like(ti.empty([256, 64], torch.float32))
    assert "Tried 0 of 0 calls" in str(report)


def test_compiled_code_runs_eagerly():
    with ti.audit() as report:
        torch.compile(lambda x: by_run(x), fullgraph=True)(torch.ones(3))
    assert summary(report) == [("by_run", "runs", here(1), 1)] and "ran eagerly" in str(report)


def test_what_programs_do_beside_computing():
    with ti.audit() as report:
        model = copy.deepcopy(torch.nn.LazyLinear(2))
        model(torch.ones(1, 3))
        model.weight.data.zero_()
        exported = torch.export.export(model, (torch.ones(1, 3),))
        packed = torch.quantize_per_tensor(torch.ones(5), 0.5, 0, torch.qint8)
    assert torch.equal(exported.module()(torch.ones(1, 3))[0], model.bias)
    assert packed.int_repr().tolist() == [2] * 5
    assert report.findings == [] and "failed" not in str(report)


def test_autograd_still_notices_a_write_to_a_list_of_tensors():
    weight = torch.ones(3, requires_grad=True)
    with ti.audit(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss = (weight * weight).sum()
        torch._foreach_add_([weight.detach()], 1)
        loss.backward()


def test_attention_is_random_only_with_dropout():
    x = torch.ones(1, 1, 4, 8)
    for dropout, summary in [(0.0, "Tried 1 of 1"), (0.5, "Tried 0 of 1"), (0.5, "1 random")]:
        with torch.inference_mode(), ti.audit() as report:
            torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=dropout)
        assert summary in str(report)


def test_trials_reach_no_log_other_mode_or_generator():
    x, rows, generator = torch.ones(3, 3), torch.tensor([0, 0, 1]), torch.Generator()
    with torch.library._scoped_library("audited", "FRAGMENT") as library:
        library.define("draw(Tensor x, Generator? g) -> Tensor")
        library.impl("draw", lambda x, g: torch.rand(3, generator=g), "CPU")
        with ti.enable() as log, FlopCounterMode(display=False) as flops, ti.audit():
            x.index_add(0, rows, x @ x)
            drawn = torch.ops.audited.draw(x, generator.manual_seed(0))
    assert log.taken == {"index_add": 1} and flops.get_total_flops() == 54
    assert torch.equal(drawn, torch.rand(3, generator=generator.manual_seed(0)))


def one_step(name):
    transformers = pytest.importorskip("transformers")
    from benchmarks.models import MODELS, step

    if name == "gpt2":
        config = transformers.GPT2Config(vocab_size=99, n_embd=64, n_layer=1, n_head=2)
        return step(transformers.GPT2Model(config), (torch.randint(99, (4, 128)),))
    return step(*MODELS[name](0.1))


def test_on_gpt2_it_names_layer_norm(set_threads):
    set_threads(2)
    with ti.enable(strict=True), ti.audit() as report:
        one_step("gpt2")
    assert {each.varies_with for each in report.findings} == {"threads"}
    norms = [each for each in report.findings if "layer_norm_backward" in each.operator]
    assert norms and all("modeling_gpt2.py" in each.place for each in norms)


def mixtrals_by_runs():
    with ti.audit() as report:
        one_step("transformers Mixtral")
    return [(f.operator, f.cure) for f in report.findings if f.varies_with == "runs"]


def test_on_mixtral_nothing_varies_with_runs_under_enable(set_threads):
    set_threads(4)
    with ti.enable():
        assert mixtrals_by_runs() == []


@pytest.mark.long  # Threads must meet for it to show, which CI is not to depend on.
def test_on_mixtral_it_names_the_write_that_enable_cures(set_threads):
    set_threads(4)
    found = next(filter(None, (mixtrals_by_runs() for _ in range(20))))
    assert all("index_put" in operator and cure == "ti.enable()" for operator, cure in found)


PROGRAM = """
import itertools, sys, torch
calls = itertools.count()

@torch.library.custom_op("mine::varies", mutates_args=())
def varies(x: torch.Tensor) -> torch.Tensor:
    return x + next(calls) * (sys.argv[1] == "varies")

varies(torch.ones(3))
sys.exit(int(sys.argv[2]))
"""


@pytest.mark.parametrize(
    ("kind", "status", "expected"),
    [
        ("varies", 0, 1),
        *(pytest.param(*row, marks=pytest.mark.long) for row in [("varies", 7, 7), ("same", 0, 0)]),
    ],
)
def test_the_command(kind, status, expected, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "torch_inplace", "--audit", "train.py", kind, str(status)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == expected and ("train.py:9" in done.stderr) == (kind == "varies")
