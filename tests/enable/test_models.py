"""Models that others wrote, unchanged."""

from functools import partial

import pytest
import torch
from compiling import fresh_compiler as fresh_compiler

import torch_inplace as ti
from benchmarks.models import MODELS, distinct_results, step

pytest.importorskip("torch_geometric")
pytest.importorskip("transformers")


def made(name, device):
    model, arguments = MODELS[name](0.1)
    return model.to(device), [each.to(device) for each in arguments]


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    "compiled",
    [False, pytest.param(True, marks=pytest.mark.compiles_slowly)],
    ids=["eager", "compiled"],
)
@pytest.mark.parametrize(
    "name",
    # These two have no write that the others lack.
    [pytest.param(n, marks=[pytest.mark.long] * ("mean" in n or "GIN" in n)) for n in MODELS],
)
def test_training_steps_give_one_bit_pattern_and_stocks_values(name, compiled, device, set_threads):
    set_threads(2)
    model, arguments = made(name, device)
    expected = step(model, arguments)
    one_step = partial(step, torch.compile(model) if compiled else model, arguments)
    with ti.enable(strict=True) as log:
        torch.testing.assert_close(one_step(), expected, rtol=1e-3, atol=1e-4)
        assert distinct_results(one_step) == 1
    assert log.taken and bool(log.fused) == (compiled and "Mixtral" not in name)


def test_without_it_the_steps_vary(device, set_threads):
    set_threads(4)
    one_step = partial(step, *made("transformers Mixtral", device))
    # Threads must meet for it to show, which takes longer on a busy machine.
    assert any(distinct_results(one_step) > 1 for _ in range(20))
